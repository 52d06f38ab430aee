"""The commands that run a recipe, and a package for each pipeline."""
