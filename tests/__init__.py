"""A package, because blimpy installs a top-level `tests` that would otherwise be imported in its place."""
