"""Finding narrow-band signals."""
