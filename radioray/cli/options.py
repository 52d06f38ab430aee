"""Options that several commands share. Where one is None, the default is that of the settings."""

import logging
import sys
from typing import Annotated

import typer


class _StandardError(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, which a progress bar replaces while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def _start_logging(verbose: bool) -> bool:
    """Show radioray's log on standard error: its progress, or with `verbose` every step, with the time."""
    logger, handler = logging.getLogger("radioray"), _StandardError()
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s" if verbose else "%(message)s"))
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    return verbose


Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose", "-v", callback=_start_logging, help="Log each step, and the traceback of a failure."
    ),
]
Address = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT", help="The Ray cluster to use.", show_default="RAY_ADDRESS, else an embedded Ray"
    ),
]
Cpus = Annotated[int | None, typer.Option(min=1, help="The most cores to use.", show_default="all")]
Inputs = Annotated[
    list[str],
    typer.Argument(metavar="INPUT...", help="Files, folders, globs, URLs such as s3://..., or @list.txt."),
]
MaxDrift = Annotated[
    float | None, typer.Option(metavar="HZ_S", help="Largest drift, of either sign.", show_default="4")
]
MinSnr = Annotated[
    float | None,
    typer.Option(metavar="SNR", help="Lowest S/N of a hit.", show_default="set by the false-alarm rate"),
]
Detector = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL",
        help="cascade, dedoppler, none, a model folder, or your own module:name.",
        show_default="cascade",
    ),
]
Flagger = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL", help="lsm, none, a model folder, or your own module:name.", show_default="lsm"
    ),
]
ShardChannels = Annotated[
    int | None,
    typer.Option(
        min=1, help="Channels in a shard, rounded up to whole tiles.", show_default="by the file's shape"
    ),
]
Device = Annotated[
    str | None,
    typer.Option(
        metavar="auto|cpu|cuda",
        help="Where the models run.",
        show_default="auto: GPUs for a model that wants them",
    ),
]
Config = Annotated[
    str | None, typer.Option(metavar="FILE", help="YAML with any of these settings; options override it.")
]
FlagThreshold = Annotated[
    float | None,
    typer.Option(
        metavar="SCORE", help="The score, from 0 to 1, that makes a flag.", show_default="the model's"
    ),
]
Protect = Annotated[
    list[str] | None, typer.Option(metavar="LOW:HIGH", help="MHz that are never flagged; may be repeated.")
]
DataColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column of a Measurement Set.", show_default="DATA")
]
Band = Annotated[list[str] | None, typer.Option(metavar="LOW:HIGH", help="Only these MHz; may be repeated.")]
Exclude = Annotated[
    list[str] | None, typer.Option(metavar="LOW:HIGH", help="All but these MHz; may be repeated.")
]
CutSnr = Annotated[float | None, typer.Option(metavar="SNR", help="A cut in S/N.")]
CutDrift = Annotated[float | None, typer.Option(metavar="HZ_S", help="A cut in drift, of either sign.")]
CutWidth = Annotated[float | None, typer.Option(metavar="HZ", help="A cut in width.")]
