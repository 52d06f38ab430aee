"""The comparisons with peers, and the measurements of speed and memory."""
