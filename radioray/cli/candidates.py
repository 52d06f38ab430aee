"""The commands cadence, report, export and inject."""

from typing import Annotated, Any

import typer

from radioray.cli import options

app = typer.Typer()

RunUrl = Annotated[str, typer.Argument(metavar="RUN", help="The folder or URL of a sweep.")]


@app.command()
def cadence(
    context: typer.Context,
    run: RunUrl,
    on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SOURCE", help="An ON source; may be repeated.", show_default="those that repeat"
        ),
    ] = None,
    group: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILES",
            help="One cadence's files, as a folder, a quoted glob or an @list; may be repeated.",
            show_default="by time, source and band",
        ),
    ] = None,
    max_curvature: Annotated[
        float | None,
        typer.Option(metavar="HZ_S2", help="Largest change of drift.", show_default="no limit"),
    ] = None,
    min_snr: options.CutSnr = None,
    max_snr: options.CutSnr = None,
    min_drift: options.CutDrift = None,
    max_drift: options.CutDrift = None,
    min_width: options.CutWidth = None,
    max_width: options.CutWidth = None,
    band: options.Band = None,
    exclude: options.Exclude = None,
    address: options.Address = None,
    cpus: options.Cpus = None,
    verbose: options.Verbose = False,
) -> None:
    """Follow each signal through its ON and OFF scans or beams, and write RUN/events, ranked."""
    from radioray.candidates.cadences import cadence
    from radioray.cli.candidate_summaries import print_cadence

    grouping: dict[str, Any] = {"on": on or (), "groups": group or ()}
    result = cadence(
        run, **grouping, max_curvature=max_curvature, address=address, cpus=cpus, **_cuts(context)
    )
    print_cadence(result)
    statuses = set(result.cadences["status"].to_pylist())
    raise typer.Exit(1 if "failed" in statuses or "done" not in statuses else 0)


@app.command()
def report(
    context: typer.Context,
    run: RunUrl,
    min_snr: options.CutSnr = None,
    max_snr: options.CutSnr = None,
    min_drift: options.CutDrift = None,
    max_drift: options.CutDrift = None,
    min_width: options.CutWidth = None,
    max_width: options.CutWidth = None,
    band: options.Band = None,
    exclude: options.Exclude = None,
    verbose: options.Verbose = False,
) -> None:
    """Write RUN/report.html: candidates, hits, interference and inputs, in one file that opens offline."""
    from radioray.candidates.report.page import write_report
    from radioray.storage.stores import redact

    print(f"Report: {redact(write_report(run, **_cuts(context)))}")


@app.command()
def export(
    context: typer.Context,
    run: RunUrl,
    format: Annotated[
        str,
        typer.Option(
            metavar="dat|csv|parquet|uvflag|cutouts",
            help="For turboSETI, spreadsheets, queries, pyuvdata, or blimpy.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="Folder or URL for the files.")],
    min_snr: options.CutSnr = None,
    max_snr: options.CutSnr = None,
    min_drift: options.CutDrift = None,
    max_drift: options.CutDrift = None,
    min_width: options.CutWidth = None,
    max_width: options.CutWidth = None,
    band: options.Band = None,
    exclude: options.Exclude = None,
    verbose: options.Verbose = False,
) -> None:
    """Write a run as files that other tools read."""
    from radioray.cli.candidate_summaries import print_export
    from radioray.runs.exports.files import export

    result = export(run, format, out, **_cuts(context))
    print_export(result, out)
    raise typer.Exit(1 if result.errors else 0)


@app.command()
def inject(
    context: typer.Context,
    inputs: options.Inputs,
    out: Annotated[str, typer.Option(metavar="RUN", help="Folder or URL for the tables and the plot.")],
    signals: Annotated[int | None, typer.Option(help="Tones to inject in all.", show_default="2000")] = None,
    strength_low: Annotated[
        float | None,
        typer.Option(
            metavar="SNR",
            help="Faintest tone, by its S/N if undrifted.",
            show_default="4, or half of --min-snr",
        ),
    ] = None,
    strength_high: Annotated[
        float | None,
        typer.Option(metavar="SNR", help="Brightest tone.", show_default="50 times the faintest"),
    ] = None,
    snr_low: Annotated[
        float | None, typer.Option(metavar="SNR", help="Faintest tone, by its S/N as smeared.")
    ] = None,
    snr_high: Annotated[
        float | None, typer.Option(metavar="SNR", help="Brightest tone, by the same.")
    ] = None,
    sefd: Annotated[
        float | None, typer.Option(metavar="JY", help="The telescope's SEFD, to state flux.")
    ] = None,
    polarizations: Annotated[int | None, typer.Option(help="How many were summed.", show_default="2")] = None,
    distance: Annotated[
        float | None, typer.Option(metavar="PARSEC", help="With --sefd, to state EIRP.")
    ] = None,
    width: Annotated[
        float | None, typer.Option(metavar="HZ", help="The tones' FWHM.", show_default="unresolved")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the tones.", show_default="0")] = None,
    max_drift: options.MaxDrift = None,
    min_snr: options.MinSnr = None,
    detector: options.Detector = None,
    band: options.Band = None,
    exclude: options.Exclude = None,
    address: options.Address = None,
    cpus: options.Cpus = None,
    device: options.Device = None,
    config: options.Config = None,
    verbose: options.Verbose = False,
) -> None:
    """Measure what a search would miss, and its limits, by adding tones to your observations in memory."""
    from radioray.candidates.limits.measure import inject
    from radioray.cli.candidate_summaries import print_injection

    given = {name: value for name, value in context.params.items() if name != "verbose" and value != ()}
    result = inject(**given)
    print_injection(result)
    raise typer.Exit(1 if result.errors else 0)


def _cuts(context: typer.Context) -> dict[str, Any]:
    """Pick out the options that are cuts, and were given."""
    from radioray.runs.cuts import Cuts

    return {name: context.params[name] for name in Cuts.model_fields if context.params[name] is not None}
