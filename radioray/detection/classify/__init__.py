"""The cascade's last step: a small CNN that scores each track."""
