"""The pipeline that trains the default flagger."""
