"""The default flagger, a compact liquid state machine."""
