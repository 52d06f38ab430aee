"""Flagging interference."""
