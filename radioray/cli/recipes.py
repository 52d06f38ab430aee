"""The commands generate, train, tune and evaluate."""

import warnings
from typing import Annotated

import typer

from radioray.cli.options import Address, Cpus, Verbose

app = typer.Typer()

Recipe = Annotated[str, typer.Argument(help="A YAML recipe, such as those in pipelines/.")]
Out = Annotated[str, typer.Option(metavar="DIR", help="Folder or URL for the results. Run again to resume.")]
Data = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Where data sets are kept; runs can share it.", show_default="OUT/data"),
]
Workers = Annotated[
    int, typer.Option(min=1, help="Data-parallel workers, with a GPU each where there are any.")
]


@app.command()
def generate(
    recipe: Recipe,
    out: Out,
    data: Data = None,
    address: Address = None,
    cpus: Cpus = None,
    verbose: Verbose = False,
) -> None:
    """Make a recipe's data sets, as Parquet."""
    _run("generate", recipe, out, data, 1, address, cpus)


@app.command()
def train(
    recipe: Recipe,
    out: Out,
    data: Data = None,
    workers: Workers = 1,
    address: Address = None,
    cpus: Cpus = None,
    verbose: Verbose = False,
) -> None:
    """Train a recipe's model. The folder can then be given to --detector or --flagger."""
    _run("train", recipe, out, data, workers, address, cpus)


@app.command()
def tune(
    recipe: Recipe,
    out: Out,
    data: Data = None,
    address: Address = None,
    cpus: Cpus = None,
    verbose: Verbose = False,
) -> None:
    """Search a recipe's settings, and leave trials.parquet and best.yaml."""
    _run("tune", recipe, out, data, 1, address, cpus)


@app.command()
def evaluate(
    recipe: Recipe,
    out: Out,
    data: Data = None,
    workers: Workers = 1,
    address: Address = None,
    cpus: Cpus = None,
    verbose: Verbose = False,
) -> None:
    """Score a recipe's models beside their peers, training those that are missing."""
    _run("evaluate", recipe, out, data, workers, address, cpus)


def _run(
    command: str, recipe: str, out: str, data: str | None, workers: int, address: str | None, cpus: int | None
) -> None:
    from radioray.recipes.commands import run_recipe

    warnings.filterwarnings("ignore", "pkg_resources is deprecated")  # By blimpy, which setigen imports.
    print(run_recipe(command, recipe, out, data, workers, address, cpus))
