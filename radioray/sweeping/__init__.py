"""The sweep: plan the shards, work on them, and commit their rows."""
