"""Observations in and out, behind one reader. A new format is a module here, or a plug-in."""
