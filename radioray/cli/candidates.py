"""The commands cadence, report, export and inject."""

from typing import Annotated, Any

import typer

from radioray.cli import options

app = typer.Typer()

RunUrl = Annotated[str, typer.Argument(metavar="RUN", help="The folder or URL of a sweep.")]


@app.command()
def cadence(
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
    address: options.Address = None,
    cpus: options.Cpus = None,
    verbose: options.Verbose = False,
) -> None:
    """Follow each signal through its ON and OFF scans or beams, and write RUN/events, ranked."""
    from radioray.candidates.cadences import cadence
    from radioray.cli.candidate_summaries import print_cadence

    result = cadence(
        run, on=on or (), groups=group or (), max_curvature=max_curvature, address=address, cpus=cpus
    )
    print_cadence(result)
    statuses = set(result.cadences["status"].to_pylist())
    raise typer.Exit(1 if "failed" in statuses or "done" not in statuses else 0)


@app.command()
def report(run: RunUrl, verbose: options.Verbose = False) -> None:
    """Write RUN/report.html: candidates, hits, interference and inputs, in one file that opens offline."""
    from radioray.candidates.report.page import write_report
    from radioray.storage.stores import redact

    print(f"Report: {redact(write_report(run))}")


@app.command()
def export(
    context: typer.Context,
    run: RunUrl,
    format: Annotated[
        str,
        typer.Option(
            metavar="dat|csv|parquet|uvflag", help="For turboSETI, spreadsheets, queries, or pyuvdata."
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
    inputs: options.Inputs,
    out: Annotated[str, typer.Option(metavar="RUN", help="Folder or URL for the tables and the plot.")],
    signals: Annotated[int | None, typer.Option(help="Tones to inject in all.", show_default="2000")] = None,
    snr_low: Annotated[
        float | None,
        typer.Option(metavar="SNR", help="Faintest tone.", show_default="4, or half of --min-snr"),
    ] = None,
    snr_high: Annotated[
        float | None,
        typer.Option(metavar="SNR", help="Brightest tone.", show_default="ten times the faintest"),
    ] = None,
    width: Annotated[
        float | None, typer.Option(metavar="HZ", help="The tones' FWHM.", show_default="unresolved")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the tones.", show_default="0")] = None,
    max_drift: options.MaxDrift = None,
    min_snr: options.MinSnr = None,
    detector: options.Detector = None,
    address: options.Address = None,
    cpus: options.Cpus = None,
    device: options.Device = None,
    config: options.Config = None,
    verbose: options.Verbose = False,
) -> None:
    """Measure what a sweep would miss, by adding tones to your observations in memory."""
    from radioray.candidates.injections import inject
    from radioray.cli.candidate_summaries import print_injection

    tones = {"signals": signals, "snr_low": snr_low, "snr_high": snr_high, "width": width, "seed": seed}
    search = {"max_drift": max_drift, "min_snr": min_snr, "detector": detector}
    result = inject(inputs, out, config=config, **tones, **search, address=address, cpus=cpus, device=device)
    print_injection(result)
    raise typer.Exit(1 if result.errors else 0)


def _cuts(context: typer.Context) -> dict[str, Any]:
    """Pick out the options that are cuts, and were given."""
    from radioray.runs.cuts import Cuts

    return {name: context.params[name] for name in Cuts.model_fields if context.params[name] is not None}
