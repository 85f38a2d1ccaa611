"""What a task did on its node. remote/result_file.py reads it."""

import posixpath
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from condorctl_core.model.misplaced import Misplaced
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import Link
from condorctl_core.model.usage import Usage
from condorctl_core.text import printable, some_of


@dataclass(frozen=True, slots=True)
class MadeFolder:
    mode: int


Made = StoredFile | Link | MadeFolder


@dataclass
class Traces:
    """What a task did beyond its declared files, by paths in its tree.

    `needed` are the stand-ins that it read, with whether it has also replaced them, and `skipped`
    those that it may do without. `used` are the guessed inputs that it read, and `listed` the
    folders. `changed` has the new digests of files that it was not to change, if they are still
    files, and those that are `extended` still start as they did. `stayed` has the kind of
    each new entry that does not come back: file, folder, link to a folder, or broken link.
    `shapes` has the mode and size of the files among those and of the rewritten ones. `returned`
    are the side files and by-products that do. `is_blind` is for results of
    earlier releases, whose runner could not see reads on every node.
    `kept` has the copies on the laptop of files that could not take their place, which all lie in
    `kept_folder`. Of those that are `added`, a copy has only what the task has added.
    If `is_cut`, earlier jobs of its DAG had left more names than it could be given.
    """

    needed: dict[str, bool] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    used: list[str] = field(default_factory=list)
    listed: list[str] = field(default_factory=list)
    changed: dict[str, str] = field(default_factory=dict)
    extended: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    stayed: dict[str, str] = field(default_factory=dict)
    shapes: dict[str, tuple[int, int]] = field(default_factory=dict)
    returned: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    kept: dict[str, Path] = field(default_factory=dict)
    kept_folder: Path | None = None
    is_blind: bool = False
    is_cut: bool = False
    # The laptop's programs that it has called in vain, and the calls of git that got no answer.
    lacked: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    # The packages whose stand-ins it has used.
    packages: list[str] = field(default_factory=list)
    # What git has told it, by a JSON list of the checkout's top and the question.
    told: dict[str, str] = field(default_factory=dict)

    @property
    def has_met_a_stand_in(self) -> bool:
        return bool(self.needed or self.packages)


@dataclass
class Result:
    """`exit_code` is None if the runner never got to its end. `failed_step` names a step before
    the command, and `fault` something that the node could not do. `special` are outputs that are
    no file, folder or link, and `stragglers` the programs that were stopped after the command."""

    exit_code: int | None = None
    host: str | None = None
    root: str = ""
    started: float = 0
    ended: float = 0
    was_stopped: bool = False
    # In a pack: it ran past its own time limit, or the pack was past its time before its turn.
    was_late: bool = False
    is_unstarted: bool = False
    has_saved: bool = False
    failed_command: int | None = None
    failed_step: str | None = None
    fault: str | None = None
    # The name of the one that this try has left; see node/transcripts.py.
    transcript: str = ""
    misplaced: Misplaced | None = None
    damaged: list[str] = field(default_factory=list)
    made: dict[str, Made] = field(default_factory=dict)
    # Undeclared files that cannot take their place.
    kept: dict[str, StoredFile] = field(default_factory=dict)
    traces: Traces = field(default_factory=Traces)
    special: list[str] = field(default_factory=list)
    # New files of earlier tries that their checkpoint did not have.
    left_behind: list[str] = field(default_factory=list)
    stragglers: list[str] = field(default_factory=list)
    usage: dict[int, list[Usage]] = field(default_factory=dict)

    @property
    def undeclared(self) -> list[str]:
        return [path for path, kind in self.traces.stayed.items() if kind != "folder"]

    @property
    def needed_stand_ins(self) -> list[str]:
        return list(self.traces.needed)

    def stored_files(self) -> list[StoredFile]:
        return [
            entry for entry in (self.made | self.kept).values() if isinstance(entry, StoredFile)
        ]

    def notices(self) -> dict[str, str]:
        """What may be missing although the command succeeded, by topic. Each continues a
        sentence that begins with the task's name."""
        notices = {}
        if self.special:
            names = some_of([posixpath.basename(path) for path in self.special])
            notices["special"] = printable(
                f"made a named pipe, socket or device among its outputs ({names}), which stayed "
                "on the node. If you need its data, write that to a file."
            )
        if self.left_behind:
            names = some_of([posixpath.basename(path) for path in self.left_behind])
            notices["left behind"] = printable(
                f"went on from its checkpoint without {names}, which an earlier try had written. "
                "If you need such files, name them among its checkpoint's files."
            )
        if self.stragglers:
            notices["stragglers"] = printable(
                f"left {some_of(sorted(set(self.stragglers)))} running in the background, which "
                "was stopped. Whatever it had yet to write is missing. If you need that, let the "
                "command `wait` for it."
            )
        return notices


class Position(NamedTuple):
    """A task's place: its job's submission id, and its position in the pack."""

    job: str
    in_pack: int


@dataclass
class Report:
    """What came back for one task. `problem` says why its result was refused."""

    result: Result = field(default_factory=Result)
    problem: str | None = None
    streams: dict[str, Path] = field(default_factory=dict)
    transcripts: dict[str, Path] = field(default_factory=dict)

    @property
    def last_transcript(self) -> Path | None:
        return self.transcripts.get(self.result.transcript.partition(".")[2])

    @property
    def earlier_transcripts(self) -> list[Path]:
        last = self.last_transcript
        return [file for _, file in sorted(self.transcripts.items()) if file != last]
