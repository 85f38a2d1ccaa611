"""What has become of our pilots, from the glideins' folders and the batch system's queue."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from condorctl_core.errors import FormatError
from condorctl_core.glidein.specification import Size, job_name
from condorctl_core.glidein.systems import SYSTEMS, PilotState, System

_SAID = re.compile(r"pilot\.(\d+)\.log:\[pilot [^]]*\] (.*)")


class PilotRecord(BaseModel, frozen=True):
    """What is kept in a glidein's folder, so that any laptop can list and remove it."""

    id: Annotated[str, Field(pattern="^[0-9a-f]{8}$")]
    system: Annotated[str, Field(pattern=f"^({'|'.join(SYSTEMS)})$")]
    host: str | None
    schedd: str
    count: int
    collector: str
    submitted: float
    offer: Size = Size()


@dataclass
class PilotFolder:
    record: PilotRecord
    is_submitting: bool = False
    last_words: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Pilot:
    """`job` is its name in the batch system, and `place` its node or why it has none."""

    record: PilotRecord
    index: int
    state: str
    job: str = ""
    place: str = ""
    message: str = ""

    @property
    def id(self) -> str:
        return f"{self.record.id}.{self.index}"


def parse_survey(text: str) -> list[PilotFolder]:
    """Oldest first."""
    folders: list[PilotFolder] = []
    for line in text.split("\n"):
        if line.startswith("record "):
            folders.append(PilotFolder(_record(line.removeprefix("record "))))
        elif line == "submitting":
            folders[-1].is_submitting = True
        elif said := _SAID.fullmatch(line):
            folders[-1].last_words[int(said[1])] = said[2]
    return sorted(folders, key=lambda folder: folder.record.submitted)


def pilots_of(folder: PilotFolder, queue: str) -> Iterator[Pilot]:
    """A job is ours only if it has the name of a glidein in our work folder."""
    record, system = folder.record, SYSTEMS[folder.record.system]
    rows = {
        int(row["index"] or 1): row
        for row in re.finditer(system.row, queue, re.MULTILINE)
        if row["name"] == job_name(record.id)
    }
    for index in sorted({*range(1, record.count + 1), *rows}):
        message = folder.last_words.get(index, "")
        if row := rows.get(index):
            job = system.member.format(job=row["job"], index=index) if row["index"] else row["job"]
            state = _state(system, row["state"])
            yield Pilot(record, index, state, job, row["place"] or "", message)
        else:
            state = PilotState.WAITING if folder.is_submitting else PilotState.ENDED
            yield Pilot(record, index, state, message=message)


def _state(system: System, code: str) -> str:
    known = (state for state, codes in system.states.items() if re.fullmatch(codes, code))
    return next(known, code.lower())


def _record(text: str) -> PilotRecord:
    try:
        return PilotRecord.model_validate_json(text)
    except ValidationError:
        raise FormatError(
            f"A record in the work folder's glideins/ cannot be read: {text[:200]}. "
            "Upgrade condorssh, or delete its folder."
        ) from None
