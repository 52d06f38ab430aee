"""The pipeline that trains the default detector's CNN."""
