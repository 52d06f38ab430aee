"""`detect` and `flag`: a sweep's two models on pixels in memory, without Ray."""
