"""Reading HDF5 from any store, for the formats that are built on it."""
