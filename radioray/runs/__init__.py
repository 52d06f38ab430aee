"""A run's folder: writing it, reading it, its progress and its exports."""
