"""The cascade's search: proposing tracks, fitting them, and taking them out of the pixels."""
