"""The only package that imports Ray: sessions, mapping, placement, training, tuning and submitting."""
