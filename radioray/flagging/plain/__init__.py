"""The tests that need no training: what is plainly interference, and what is plainly sky."""
