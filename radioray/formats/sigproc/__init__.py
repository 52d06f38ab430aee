"""SIGPROC filterbanks."""
