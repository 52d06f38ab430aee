"""Score each track with a small CNN: the cascade's last step."""
