"""Users' own detectors and flaggers: finding their code, loading it, and fitting it to the sweep."""
