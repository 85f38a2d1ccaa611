"""What rules have turned out to read, kept for their other jobs and for later runs."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from condorctl_core.laptop import slashed
from condorctl_core.project.records import Records
from condorctl_core.software.texts.commands import Packages, Uses, as_calls

_T = TypeVar("_T")

_MOST_FOR_ALL_JOBS = 50
_FIELD = re.compile(r"\{\{|\}\}|\{(\w+)\}")


@dataclass(frozen=True)
class Needed:
    """The files to read, the folders to list and the scratch files to write, as patterns relative
    to the working folder. Then the programs and packages that no text of the rule shows, and the
    modules that 300347a has noted in place of packages."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    overwritten: list[str] = field(default_factory=list)
    programs: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)

    @property
    def software(self) -> Uses:
        packages = Packages(learned=tuple(self.packages))
        return as_calls(self.programs) | Uses(modules=frozenset(self.modules), packages=packages)

    @property
    def software_names(self) -> list[str]:
        return [*self.programs, *self.packages]

    def __or__(self, other: "Needed") -> "Needed":
        return Needed(*map(joined, vars(self).values(), vars(other).values()))


class Lead(NamedTuple):
    """The files that a read has earned, by `way`. Paths are patterns, as in `Needed`.

    param: those in the param at the place `where`.
    sheet: those that the text `where` names, seen from the folder `detail`.
    rows: the same, in the lines that hold the value of one of the job's wildcards.
    folder, tree: those of the kind `detail` in the folder `where`, or at any depth below it.
    prefix: those that have the name `where` and an ending.
    """

    way: Literal["param", "sheet", "rows", "folder", "tree", "prefix"]
    where: str
    detail: str = ""


@dataclass(frozen=True)
class Tries:
    """What the earlier tries of a job that has not ended have shown. Paths are absolute.

    They are kept so that, after a crash, the job is rendered as it was and can be adopted.
    """

    count: int = 0
    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    overwritten: list[str] = field(default_factory=list)

    @property
    def gets_all_small_files(self) -> bool:
        """Of those that git tracks. Otherwise a job that reads one file after another would need
        a try for each."""
        return self.count >= 2


class Needs:
    """A job is known by the name and label of its task."""

    def __init__(self, records: Path) -> None:
        self._of_rules, self._of_jobs = Records(records / "needs-1"), Records(records / "tries-1")
        self._needs = {rule: Needed(**value) for rule, value in self._of_rules.read()}
        self._tries = {job: Tries(**value) for job, value in self._of_jobs.read()}
        self._of_leads = Records(records / "needs-1/leads")
        self._leads = {key: [Lead(*one) for one in own] for key, own in self._of_leads.read()}

    def of(self, job: tuple[str, str]) -> Needed:
        of_rule, of_job = self._recorded(job[0]), self._needs.get(json.dumps(job))
        return of_rule | of_job if of_job else of_rule

    def add(self, job: tuple[str, str], more: Needed) -> None:
        """Jobs that each need other files must not end up with those of all the rest."""
        is_full = sum(map(len, vars(self._recorded(job[0])).values())) >= _MOST_FOR_ALL_JOBS
        owner = json.dumps(job) if is_full else job[0]
        if (known := self.of(job)) | more != known:
            self._needs[owner] = self._recorded(owner) | more
            self._of_rules.write(owner, asdict(self._needs[owner]))

    def _recorded(self, owner: str) -> Needed:
        return self._needs.get(owner) or Needed()

    def leads(self, job: tuple[str, str]) -> list[Lead]:
        return joined(self._leads.get(job[0], ()), self._leads.get(json.dumps(job), ()))

    def add_leads(self, job: tuple[str, str], for_all: list[Lead], own: list[Lead]) -> None:
        """A job keeps its `own` only until it ends."""
        if len(self._leads.get(job[0], ())) >= _MOST_FOR_ALL_JOBS:
            for_all, own = [], for_all + own
        for owner, more in (job[0], for_all), (json.dumps(job), own):
            known = self._leads.get(owner, [])
            if (leads := joined(known, more)) != known:
                self._leads[owner] = leads
                self._of_leads.write(owner, leads)

    def are_alike_for_all(self, job: tuple[str, str]) -> bool:
        """Whether what is known of the job depends neither on its label nor on its wildcards."""
        if any(json.dumps(job) in known for known in (self._needs, self._leads, self._tries)):
            return False
        needed, leads = self._recorded(job[0]), self._leads.get(job[0], ())
        patterns = [*needed.files, *needed.folders, *needed.overwritten]
        patterns += (text for lead in leads for text in (lead.where, lead.detail))
        return not any(map(has_wildcards, patterns)) and all(lead.way != "rows" for lead in leads)

    def tries(self, job: tuple[str, str]) -> Tries:
        return self._tries.get(json.dumps(job)) or Tries()

    def note_tries(self, job: tuple[str, str], tries: Tries) -> None:
        self._tries[json.dumps(job)] = tries
        self._of_jobs.write(json.dumps(job), asdict(tries))

    def forget_tries(self, job: tuple[str, str]) -> None:
        if self._tries.pop(json.dumps(job), None):
            self._of_jobs.write(json.dumps(job), None)
        if self._leads.pop(json.dumps(job), None):
            self._of_leads.write(json.dumps(job), None)


def joined(first: Iterable[_T], then: Iterable[_T]) -> list[_T]:
    return list(dict.fromkeys([*first, *then]))


def as_pattern(name: str, wildcards: Mapping[str, str]) -> str:
    """In Snakemake's notation, with each wildcard where its value stands as a word of its own."""
    by_value = {value: f"{{{key}}}" for key, value in wildcards.items() if value.strip("./")}
    values = (re.escape(value) for value in sorted(by_value, key=len, reverse=True))
    words = "".join(rf"(?<![^\W_]){value}(?![^\W_])|" for value in values)
    return re.sub(f"{words}[{{}}]", lambda found: by_value.get(found[0], found[0] * 2), name)


def pattern_of(name: str, all_wildcards: Iterable[Mapping[str, str]]) -> str:
    """Of a group's members, the one counts whose wildcards explain most of the path."""
    patterns = (as_pattern(name, wildcards) for wildcards in all_wildcards)
    return max(patterns, key=lambda pattern: pattern.count("{"))


def has_wildcards(pattern: str) -> bool:
    return any(_FIELD.findall(pattern))


def expand(
    patterns: Iterable[str], all_wildcards: Iterable[Mapping[str, str]], cwd: str
) -> list[str]:
    """As absolute paths, for each of the jobs that have these wildcards."""
    names = (filled(pattern, wildcards) for wildcards in all_wildcards for pattern in patterns)
    return list(dict.fromkeys(slashed.normpath(slashed.join(cwd, name)) for name in names))


def filled(pattern: str, wildcards: Mapping[str, str]) -> str:
    return _FIELD.sub(lambda at: wildcards.get(at[1], at[0]) if at[1] else at[0][0], pattern)
