"""`queue`: this machine's jobs, Snakemake's included."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Annotated

import typer

from condorctl_core.cli.options import ConfigOption, JsonOption
from condorctl_core.cli.output import print_json, print_table, say
from condorctl_core.cli.status import job_entry, summary

if TYPE_CHECKING:
    from condorctl_core.commands.listing import Entry

_WATCH_SECONDS = 3


def queue(
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep it up to date, until no job is left to wait for.")
    ] = False,
    list_all: Annotated[
        bool, typer.Option("--all", help="Also jobs that were pulled or removed.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the jobs from this machine that are queued or wait to be pulled.

    Where no config is found, it lists those of every pool.

    \b
    Example:
      condorctl-core queue --watch
    """
    from condorctl_core.commands.listing import Listing, pools
    from condorctl_core.commands.tracking import is_active
    from condorctl_core.laptop.journal import Journal
    from condorctl_core.remote.access_point import AccessPoint

    with Journal() as journal, ExitStack() as stack:
        points = [stack.enter_context(AccessPoint(one)) for one in pools(journal, config)]
        listings = [stack.enter_context(closing(Listing(one, journal, list_all))) for one in points]
        shown = None
        while True:
            entries = [entry for listing in listings for entry in listing.refresh()]
            entries = [entry for entry in entries if list_all or not entry.is_dealt_with]
            if (current := list(map(_json_entry, entries))) != shown:
                if as_json:
                    print_json(current)
                else:
                    _print(entries, watch)
                shown = current
            expects_more = any(listing.has_live_run for listing in listings)
            if not (watch and (expects_more or any(is_active(entry.job) for entry in entries))):
                return
            for access_point in points:
                access_point.be_patient()
            time.sleep(_WATCH_SECONDS)


def _json_entry(entry: "Entry") -> dict[str, object]:
    run = entry.run
    details = {"cpu_seconds": entry.cpu_seconds, "kind": run.kind, "pool": run.pool}
    return job_entry(entry.job) | details | {"schedd": run.schedd}


def _print(entries: Sequence["Entry"], watch: bool) -> None:
    from condorctl_core.commands.verdicts import title

    jobs = [entry.job for entry in entries]
    if watch and sys.stdout.isatty():
        from rich.console import Console

        console = Console()
        console.clear()
        first = sorted(entries, key=lambda entry: entry.state not in ("held", "running"))
        entries = first[: max(console.height - 4, 1)]
    if not entries:
        say("No jobs.")
        return
    has_many_schedds = len({(entry.run.pool, entry.run.schedd) for entry in entries}) > 1
    header = ("ID", "STATE", "NODE", "CPU TIME", "NAME OR RULE", "SCHEDD")[: 5 + has_many_schedds]
    rows = (
        (
            entry.job.record.job_id or "-",
            entry.state,
            job_entry(entry.job)["node"] or "-",
            _clock(entry.cpu_seconds),
            title(entry.job),
            entry.run.schedd,
        )[: len(header)]
        for entry in entries
    )
    print_table(header, rows)
    if len(jobs) > 1:
        say(f"\n{len(jobs):,} jobs: {summary(jobs)}.")


def _clock(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
