"""The `radioray` command, and the exit status of a user's mistake."""

import sys

import typer

from radioray.cli import apply, candidates, recipes, sweeps
from radioray.errors import InputError, UsageError

app = typer.Typer(
    help="Find narrow-band signals and flag interference in radio observations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (sweeps, apply, candidates, recipes):
    app.add_typer(commands.app)


def main() -> None:
    try:
        app(prog_name="radioray")
    except (UsageError, InputError) as error:
        print(f"radioray: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
