"""`radioray inject`: how complete a search is, and the flux and power that it rules out."""
