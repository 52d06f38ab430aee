"""The commands generate, train, tune and evaluate."""

import typer

app = typer.Typer()
