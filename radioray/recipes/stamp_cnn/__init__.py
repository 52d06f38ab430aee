"""Train the default detector's CNN."""
