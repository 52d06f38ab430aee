"""Training without Ray: schedules, each worker's share of the data, and the loop over epochs."""
