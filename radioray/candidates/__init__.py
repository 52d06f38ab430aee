"""From hits to candidates: cadences, plots and the report."""
