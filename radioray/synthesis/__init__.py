"""Synthetic observations with known truth."""
