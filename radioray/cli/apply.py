"""`radioray apply`: the one command that writes to an input."""

from typing import Annotated

import typer

from radioray.cli import options

app = typer.Typer()


@app.command()
def apply(
    run: Annotated[
        str,
        typer.Argument(metavar="RUN", help="A sweep's folder or URL. With --undo, also a Measurement Set."),
    ],
    undo: Annotated[bool, typer.Option("--undo", help="Restore the flags that were there before.")] = False,
    verbose: options.Verbose = False,
) -> None:
    """Add a run's flags to the FLAG column of its Measurement Sets."""
    from radioray.cli.summaries import many, print_error, printable
    from radioray.runs.apply import apply

    result = apply(run, undo)
    for name, count in result.changed.items():
        print(f"{printable(name)}: {count:,} flags {'removed' if undo else 'added'}")
    if result.skipped:
        print(f"Left out {many(len(result.skipped), 'input')}, first {printable(result.skipped[0])}")
    for line in result.errors:
        print_error(line)
    raise typer.Exit(1 if result.errors else 0)
