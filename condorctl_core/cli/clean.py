"""`clean`: delete what nothing needs, on the pool and here."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from condorctl_core.cli.options import WAYS_TO_NAME, ConfigOption, JsonOption
from condorctl_core.cli.output import print_json, print_table, say
from condorctl_core.text import counted, printable, some_of

if TYPE_CHECKING:
    from condorctl_core.commands.cleaning import Cleaner


def clean(
    what: Annotated[
        str | None,
        typer.Argument(metavar="[WHAT]", help=f"Only what belongs to these jobs. {WAYS_TO_NAME}"),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete the folders of pulled jobs, unused files, and old records and caches.

    What a queued job, a running workflow or a result that was not pulled needs is kept, and so are
    checkpoints and the failed jobs of a sweep.

    \b
    Example:
      condorctl-core clean --dry-run
      condorctl-core clean 5000
    """
    from condorctl_core.commands.cleaning import Cleaner
    from condorctl_core.commands.lookup import find
    from condorctl_core.config_file import load_config
    from condorctl_core.functions import cleaning as calls
    from condorctl_core.laptop.journal import Journal
    from condorctl_core.remote.access_point import AccessPoint
    from condorctl_core.units import format_bytes

    with Journal() as journal:
        found = None if what is None else find(journal, what, config)
        only = [*(job.record for job in found.jobs), *found.replaced] if found else None
        runs = journal.runs()
        with AccessPoint(found.config if found else load_config(config)) as access_point:
            cleaner = Cleaner(access_point, journal, dry_run, only)
            heaps = cleaner.clean()
        kept_calls: list[str] = []
        if found is None:
            of_calls, kept_calls = calls.clean(journal, runs, dry_run)
            heaps.append(of_calls)
    heaps = [heap for heap in heaps if heap.count]
    kept = [str(job.record.job_id) for job in cleaner.uncollected]
    if as_json:
        print_json({"dry_run": dry_run, "deleted": list(map(asdict, heaps)), "uncollected": kept})
        return
    if heaps:
        rows = ((h.kind, h.count, format_bytes(h.size) if h.size else "-") for h in heaps)
        print_table(("WOULD DELETE" if dry_run else "DELETED", "COUNT", "SIZE"), rows)
    else:
        say("There is nothing to delete.")
    if kept:
        say(
            f"Kept the uncollected results of {counted(len(kept), 'job')}: {some_of(kept)}. "
            "`condorctl-core pull ID` collects them, or for a workflow the same `snakemake` "
            "command. `condorctl-core rm --discard ID` gives them up."
        )
    for words in kept_calls:
        say(words)
    _say_what_else_is_kept(cleaner)


def _say_what_else_is_kept(cleaner: "Cleaner") -> None:
    from condorctl_core.remote.partial_transfers import REST_SECONDS
    from condorctl_core.units import format_bytes

    if queued := [str(job.record.job_id) for job in cleaner.queued]:
        say(
            f"Kept the files of {counted(len(queued), 'job')} in the queue: {some_of(queued)}. "
            "`condorctl-core rm ID` gives them up."
        )
    if saved := [str(job.record.job_id or job.record.run) for job in cleaner.saved]:
        say(
            f"Kept the checkpoints of {counted(len(saved), 'job')}: {some_of(saved)}. "
            "`condorctl-core pull ID` gives one, and `condorctl-core rm --discard ID` gives it up."
        )
    if failed := [str(job.record.job_id) for job in cleaner.failed_rows]:
        say(
            f"Kept {counted(len(failed), 'failed job')} of sweeps for `condorctl-core resubmit`: "
            f"{some_of(failed)}. `condorctl-core clean ID` gives them up."
        )
    for folder, size in cleaner.kept_bytes.items():
        say(
            f"Kept {format_bytes(size)} of undeclared files that jobs wrote in the last 30 days, "
            f"in {printable(str(folder))}. You may delete that folder."
        )
    if cleaner.recent_bytes:
        say(
            f"Kept {format_bytes(cleaner.recent_bytes)} of uploads that may still be under way. "
            f"Run this again when they have rested for {REST_SECONDS // 60} minutes."
        )
    if cleaner.is_still_full:
        say(
            "The disk on the access point is still full. Delete other files of yours there, or "
            "set `remote_workdir` to a folder on a larger disk."
        )
