"""The cascade's first step: pixels in units of their local noise."""
