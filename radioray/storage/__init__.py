"""Bytes on any store: small files, byte ranges, naming inputs, model folders and output folders."""
