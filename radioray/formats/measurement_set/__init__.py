"""Measurement Sets, through python-casacore. A set is a folder of tables on a disk."""
