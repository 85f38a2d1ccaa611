"""What the laptop keeps of calls until their results are fetched, so that another process can.

The calls of one name and working folder have a folder, with one folder in it for each batch. There
each executor also lists where its calls are, in their order.
"""

import itertools
import json
import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from condorctl_core.functions.on_node import RESULT
from condorctl_core.laptop import system
from condorctl_core.laptop.files import text_of
from condorctl_core.laptop.folders import state_folder
from condorctl_core.laptop.liveness import is_alive
from condorctl_core.model.snapshot import fingerprint

# With their working folder, it is the project of calls' runs.
PROJECT = "functions in "

_PLAN, _ARRIVAL, _FETCHED, _OWNER, _KEPT = "plan", "arrival", "fetched", "owner", "kept"
# An executor that is still writing a batch has changed its folder more recently.
_REST_SECONDS = 600


@dataclass
class Plan:
    """A batch as it was sent. The names of the fields are a stored format.

    `order` is what the node reads, and `files` are the large pieces that it names. `classes` has
    the qualified names of those that were sent whole. `about` is for `calls.restored`.
    """

    label: str
    order: dict[str, Any]
    files: list[str]
    classes: dict[str, str]
    about: dict[str, Any]
    token: str = field(default_factory=lambda: secrets.token_hex(4))


@dataclass
class Arrival:
    """How a batch has ended, once its files are in place. It is a stored format too.

    `given` is what its job was given. `listed` and `told` are those of its `Traces`. `failure`
    takes the place of the call's result, and `clash` is added to it. `notes` go with an exception.
    """

    given: dict[str, Any] | None
    where: str
    node_root: str
    listed: list[str]
    told: dict[str, str]
    written: list[str]
    streams: list[str]
    notes: list[str] = field(default_factory=list)
    failure: str | None = None
    fault: str | None = None
    clash: str = ""
    # It has failed, and left a checkpoint.
    has_saved: bool = False


class Batch:
    """The calls of one task. Any thread may note that some were fetched."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder, self.plan = folder, plan
        self.result = folder / RESULT
        self.arrival: Arrival | None = None
        self.fetched: set[int] = set()
        self.is_earlier = False

    @classmethod
    def read(cls, folder: Path) -> "Batch":
        batch = cls(folder, Plan(**json.loads((folder / _PLAN).read_text("utf-8"))))
        batch.is_earlier = True
        with suppress(FileNotFoundError):
            batch.arrival = Arrival(**json.loads((folder / _ARRIVAL).read_text("utf-8")))
        with suppress(FileNotFoundError):
            batch.fetched = set(map(int, (folder / _FETCHED).read_text("utf-8").split()))
        return batch

    @property
    def ids(self) -> list[str]:
        return [call[0] for call in self.plan.order["calls"]]

    @property
    def size(self) -> int:
        return len(self.plan.order["calls"])

    @property
    def is_used_up(self) -> bool:
        return len(self.fetched) == self.size

    def belong_to(self, run: str) -> None:
        _write(self.folder / _OWNER, run)

    def note_arrival(self, arrival: Arrival) -> None:
        _write(self.folder / _ARRIVAL, json.dumps(vars(arrival)))
        self.arrival = arrival

    def forget_arrival(self) -> None:
        self.arrival = None
        for name in _ARRIVAL, RESULT:
            (self.folder / name).unlink(missing_ok=True)


class Listing(NamedTuple):
    """One executor's calls of a name. `places` has a batch and an index for each, if it is kept."""

    file: Path
    header: dict[str, Any]
    places: list[tuple[Batch, int] | None]

    @property
    def config_file(self) -> Path | None:
        name = self.header["keywords"]["config"]
        return Path(name) if name else None


def top_folder() -> Path:
    return state_folder() / "calls-1"


def folder_of(working_folder: str, name: str) -> Path:
    return top_folder() / fingerprint([working_folder, name])[:24]


class SavedCalls:
    """Those of one name. `in_use` has the batches that are not for another process to take."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder = folder_of(folder, name)
        self._about = {"folder": folder, "name": name}
        self._lock = threading.RLock()
        self._used_up: set[Batch] = set()
        self._is_busy = self._is_closed = False
        self._listing: Path | None = None
        self.left: list[Batch] = []
        self.in_use: list[Batch] = []
        runs: dict[str, bool] = {}
        for owner in self._folder.glob(f"*/{_OWNER}"):
            with suppress(OSError, ValueError, TypeError):
                if (run := owner.read_text("utf-8")) not in runs:
                    runs[run] = is_alive(run)
                (self.in_use if runs[run] else self.left).append(Batch.read(owner.parent))

    def begin(self, run: str, header: Mapping[str, object]) -> None:
        """For an executor's new calls. They take the name from those that were all fetched."""
        for batch in self.left:
            if batch.is_used_up and not self._is_listed_beside_unfetched(batch):
                shutil.rmtree(batch.folder, ignore_errors=True)
        self.left = [batch for batch in self.left if not batch.is_used_up]
        self._drop_empty_listings()
        self._listing = self._folder / f"{run}.calls"
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write(self._listing, _json({**header, **self._about}) + "\n")

    def _drop_empty_listings(self) -> None:
        """They hold the values of `env=`."""
        for listing in self._all_listings():
            if not (any(listing.places) or is_alive(listing.file.stem)):
                listing.file.unlink(missing_ok=True)

    def _is_listed_beside_unfetched(self, batch: Batch) -> bool:
        """Results that wait to be loaded by name stay together."""
        kept = text_of(batch.folder / _KEPT)
        others = (other for other in self.left if not other.is_used_up)
        return bool(kept) and any(text_of(other.folder / _KEPT) == kept for other in others)

    def go_on_with(self, listing: Listing) -> None:
        self._listing = listing.file

    def listings(self) -> list[Listing]:
        """Those that have a batch left, the latest first."""
        found = (listing for listing in self._all_listings() if any(listing.places))
        return sorted(found, key=lambda listing: -listing.header["submitted"])

    def _all_listings(self) -> Iterator[Listing]:
        batches = {one.plan.token: one for one in (*self.left, *self.in_use) if one.folder.exists()}
        for file in self._folder.glob("*.calls"):
            with suppress(OSError, ValueError):
                # The last line is empty, or was cut off.
                header, *lines, _ = file.read_text("utf-8").split("\n")
                places = {}
                for position, token, index in map(str.split, lines):
                    is_kept = token in batches
                    places[int(position)] = (batches[token], int(index)) if is_kept else None
                count = max(places, default=-1) + 1
                yield Listing(file, json.loads(header), list(map(places.get, range(count))))

    def note_places(self, places: Iterable[tuple[str, Batch | None, int]]) -> None:
        """Each is a call's position, and where it is from now on."""
        assert self._listing
        with self._listing.open("a", encoding="utf-8") as stream:
            for position, batch, index in places:
                stream.write(f"{position} {'-' if batch is None else batch.plan.token} {index}\n")

    def add(
        self, plan: Plan, files: Mapping[str, Path], run: str, is_taken: Callable[[str], bool]
    ) -> Batch:
        """It gets a label that no other batch has, since a run replaces the job of a namesake."""
        wanted = plan.label
        for number in itertools.count(2):
            if not is_taken(plan.label):
                with suppress(FileExistsError):
                    (self._folder / plan.label).mkdir(parents=True)
                    break
            plan.label = f"{wanted}.{number}"
        batch = Batch(self._folder / plan.label, plan)
        for name, file in files.items():
            try:
                os.link(file, batch.folder / name)
            except OSError:
                shutil.copyfile(file, batch.folder / name)
        _write(batch.folder / _PLAN, _json(vars(plan)))
        batch.belong_to(run)
        return batch

    def note_fetched(self, batch: Batch, indexes: Iterable[int]) -> None:
        with self._lock, suppress(OSError):
            if new := set(indexes) - batch.fetched:
                batch.fetched |= new
                with (batch.folder / _FETCHED).open("a", encoding="utf-8") as stream:
                    stream.write("".join(f"{index}\n" for index in new))
                if batch.is_used_up:
                    self._used_up.add(batch)
                    self.note_busy(self._is_busy)

    def note_busy(self, is_busy: bool) -> None:
        """While calls are open, all of their name stay, in case they are loaded by that name."""
        with self._lock:
            self._is_busy = is_busy
            while self._used_up and not is_busy:
                if not ((batch := self._used_up.pop()).folder / _KEPT).exists():
                    shutil.rmtree(batch.folder, ignore_errors=True)
            if self._is_closed and self._listing and not any(self._folder.glob(f"*/{_PLAN}")):
                self._listing.unlink(missing_ok=True)
                self._drop_empty_listings()

    def close(self) -> None:
        """No further calls come."""
        self._is_closed = True
        self.note_busy(False)

    def keep(self, batches: Iterable[Batch]) -> None:
        """They can be loaded again after they were fetched, until the name is used anew."""
        assert self._listing
        for batch in batches:
            with suppress(FileNotFoundError):
                _write(batch.folder / _KEPT, self._listing.name)

    def drop(self, batch: Batch) -> None:
        """For one that has no result, and will get none."""
        with self._lock:
            batch.fetched = set(range(batch.size))
            shutil.rmtree(batch.folder, ignore_errors=True)

    def discard(self, labels: Container[str]) -> None:
        for batch in self.left:
            if batch.plan.label in labels:
                self.drop(batch)


class Leftovers(NamedTuple):
    """In the folder of one name. `unfetched` counts the results that wait there."""

    needless: list[Path]
    unfetched: int
    header: dict[str, Any]


def leftovers_in(folder: Path, labels_with_jobs: Container[str]) -> Leftovers:
    """Batches hold arguments, and listings the values of `env=`."""
    listings = sorted(folder.glob("*.calls"))
    owners = {place: text_of(place / _OWNER) for place in folder.iterdir() if place.is_dir()}
    if any(map(is_alive, filter(None, {*owners.values(), *(file.stem for file in listings)}))):
        return Leftovers([], 0, {})
    batches = []
    needless = []
    for place, owner in owners.items():
        if owner:
            batches.append(Batch.read(place))
        elif time.time() - place.stat().st_mtime > _REST_SECONDS:
            needless.append(place)
    waiting = {
        batch
        for batch in batches
        if not batch.is_used_up
        if batch.arrival or batch.result.exists() or batch.plan.label in labels_with_jobs
    }
    # Results that wait to be loaded by name stay together.
    sets = {text_of(batch.folder / _KEPT) for batch in waiting} - {""}
    tokens = set()
    for batch in batches:
        if batch in waiting or text_of(batch.folder / _KEPT) in sets:
            tokens.add(batch.plan.token)
        else:
            needless.append(batch.folder)
    header = {}
    for file in listings:
        first, _, places = text_of(file).partition("\n")
        if tokens.isdisjoint(places.split()):
            needless.append(file)
        else:
            header = json.loads(first)
    unfetched = sum(batch.size - len(batch.fetched) for batch in waiting if batch.arrival)
    return Leftovers(needless, unfetched, header)


def _json(value: object) -> str:
    """Keywords may be paths, or NumPy's numbers."""
    return json.dumps(value, default=lambda one: one.item() if hasattr(one, "item") else str(one))


def _write(file: Path, text: str) -> None:
    unfinished = file.with_name(f"{file.name}.new")
    unfinished.write_text(text, "utf-8")
    system.replace(unfinished, file)
