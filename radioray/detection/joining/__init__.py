"""Join what the tiles found into one track for each signal."""
