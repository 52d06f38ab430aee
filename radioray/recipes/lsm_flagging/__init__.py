"""The pipeline that reproduces the liquid state machines of Pritchard et al."""
