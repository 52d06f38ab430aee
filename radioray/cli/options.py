"""Options that several commands share."""

from typing import Annotated

import typer

Address = Annotated[
    str | None, typer.Option(help="The Ray cluster to use.", show_default="RAY_ADDRESS, else an embedded Ray")
]
Cpus = Annotated[int | None, typer.Option(min=1, help="The most cores to use.", show_default="all")]
