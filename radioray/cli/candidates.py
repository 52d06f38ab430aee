"""The commands cadence, report, export and inject."""

import typer

app = typer.Typer()
