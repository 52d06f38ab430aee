"""The commands demo, sweep, inspect, status and submit."""

import typer

app = typer.Typer()
