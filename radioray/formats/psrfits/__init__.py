"""Search-mode PSRFITS, read by byte ranges from any store."""
