"""The pipeline that reproduces the CNNs of Brzycki et al."""
