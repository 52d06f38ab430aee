"""The commands demo, compile, sweep, inspect, status and submit."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from radioray.cli import options
from radioray.errors import InputError, UsageError

app = typer.Typer()

Out = Annotated[str, typer.Option(metavar="RUN", help="Folder or URL for the tables. Run again to resume.")]


@app.command()
def demo(
    out: Out = "runs/demo",
    address: options.Address = None,
    cpus: options.Cpus = None,
    verbose: options.Verbose = False,
) -> None:
    """Make a small cadence with known signals, sweep it, and show what was found."""
    from radioray.cli import summaries
    from radioray.cli.progress_bar import compiling_announced
    from radioray.demo import run_demo
    from radioray.sweeping.settings import SweepSettings

    print("Sweeping six scans with known signals.")
    with compiling_announced():
        result = run_demo(out, SweepSettings(address=address, cpus=cpus))
    summaries.print_demo(result)


@app.command("compile")
def compile_kernels(verbose: options.Verbose = False) -> None:
    """Compile and cache the kernels of the default models now, as for an image or a shared install."""
    from radioray.warm_up import warm_up

    warm_up()
    print("The kernels are compiled.")


@app.command()
def sweep(
    inputs: options.Inputs,
    out: Out,
    max_drift: options.MaxDrift = None,
    min_snr: options.MinSnr = None,
    detector: options.Detector = None,
    flagger: options.Flagger = None,
    band: options.Band = None,
    exclude: options.Exclude = None,
    flag_threshold: options.FlagThreshold = None,
    protect: options.Protect = None,
    data_column: options.DataColumn = None,
    address: options.Address = None,
    cpus: options.Cpus = None,
    shard_channels: options.ShardChannels = None,
    device: options.Device = None,
    config: options.Config = None,
    allow_failed_inputs: Annotated[
        bool,
        typer.Option("--allow-failed-inputs", help="End with status 0 if only some of the inputs failed."),
    ] = False,
    verbose: options.Verbose = False,
) -> None:
    """Search observations for signals and flag their interference, into Parquet tables."""
    from radioray.cli import summaries
    from radioray.cli.progress_bar import progress_bar
    from radioray.sweeping.driver import run_sweep
    from radioray.sweeping.settings import SweepSettings

    search = {"max_drift": max_drift, "min_snr": min_snr, "detector": detector, "flagger": flagger}
    flagging = {"flag_threshold": flag_threshold, "protect": protect or None, "data_column": data_column}
    how = {"address": address, "cpus": cpus, "shard_channels": shard_channels, "device": device}
    settings = SweepSettings.chosen(
        config, search | flagging | how | {"band": band or None, "exclude": exclude or None}
    )
    try:
        with progress_bar() as watcher:
            tally = run_sweep(inputs, out, settings, watcher)
    except InputError as error:
        raise InputError(f"{error}\nWhat was done is kept: run the same command again to resume.") from None
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        raise typer.Exit(130) from None
    summaries.print_sweep(tally)
    is_allowed = allow_failed_inputs and len(tally.failures) < tally.progress.n_inputs
    raise typer.Exit(1 if tally.failures and not is_allowed else 0)


@app.command()
def inspect(
    inputs: options.Inputs,
    max_drift: options.MaxDrift = None,
    detector: options.Detector = None,
    flagger: options.Flagger = None,
    data_column: options.DataColumn = None,
    shard_channels: options.ShardChannels = None,
    config: options.Config = None,
    verbose: options.Verbose = False,
) -> None:
    """Show each file's header, shape, drift resolution and shards, or why it can't be read."""
    from radioray.cli import summaries
    from radioray.sweeping.inspection import inspect_inputs
    from radioray.sweeping.settings import SweepSettings

    given = {
        "max_drift": max_drift,
        "detector": detector,
        "flagger": flagger,
        "data_column": data_column,
        "shard_channels": shard_channels,
    }
    status = 0
    for found in inspect_inputs(inputs, SweepSettings.chosen(config, given)):
        if isinstance(found, InputError):
            summaries.print_error(str(found))
            status = 1
        else:
            summaries.print_inspection(found)
    raise typer.Exit(status)


@app.command()
def status(
    run: Annotated[str, typer.Argument(help="The folder or URL of a sweep.")],
    verbose: options.Verbose = False,
) -> None:
    """Show the progress, rate and failures of a running or ended sweep."""
    from radioray.cli import summaries
    from radioray.runs.status import run_status

    summaries.print_status(run_status(run))


@app.command()
def submit(
    context: typer.Context,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="Any other radioray command.")
    ],
    address: Annotated[
        str,
        typer.Option(metavar="URL", envvar="RAY_ADDRESS", help="The cluster's dashboard: http://HOST:8265."),
    ],
    verbose: options.Verbose = False,
) -> None:
    """Run a command as a Ray job, with its recipe, lists and models, and follow its log."""
    from radioray.cluster.job_files import JobFiles
    from radioray.cluster.submit import connect, follow_job, start_job

    with tempfile.TemporaryDirectory() as folder:
        job_files = JobFiles(folder)
        arguments = list(_rewritten(context, command[command[0] == "radioray" :], job_files.packed))
        client = connect(address)
        job_id = start_job(client, arguments, job_files)
    print(f"Submitted the job {job_id}", flush=True)
    try:
        raise typer.Exit(follow_job(client, job_id, lambda text: print(text, end="", flush=True)))
    except KeyboardInterrupt:
        print(f"The job goes on. To end it: ray job stop --address {address} {job_id}", file=sys.stderr)
        raise typer.Exit(130) from None


def _rewritten(context: Any, words: list[str], packed: Callable[[str, str], str]) -> Iterator[str]:
    """Check a command by its own parser, and yield its words with each value as `packed` gives it."""
    root = context.find_root()
    command = root.command.get_command(root, words[0]) if words and words[0] != "submit" else None
    if command is None:
        raise UsageError(f"submit needs a radioray command after --, not {' '.join(words[:1])!r}")
    values = command.make_context(words[0], words[1:], parent=root).params
    positional = []
    yield words[0]
    for parameter in command.params:
        given = values.get(parameter.name)
        for value in given if isinstance(given, list | tuple) else [given]:
            if parameter.param_type_name == "argument":
                positional.append(packed(parameter.name, value))
            elif isinstance(value, bool):
                yield from (parameter.opts if value else parameter.secondary_opts)[:1]
            elif value is not None:
                yield f"{parameter.opts[0]}={packed(parameter.name, str(value))}"
    yield from ("--", *positional)
