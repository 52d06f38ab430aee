"""What all formats of visibilities share: rows of [channel, polarization], one for each baseline and time."""
