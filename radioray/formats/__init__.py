"""File formats: observations in; tables, model folders and exports out."""
