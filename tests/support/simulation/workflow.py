"""A random workflow of one job for each rule, and what Snakemake would know of it."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import Command, LaptopFile, Output, Request, Task, TaskOutput

# The goal of a run that is given no targets.
ALL = "all"


class Content(NamedTuple):
    """An output tells what it was made from. `noise` differs each time, if its rule is so."""

    label: str
    version: int
    inputs: tuple["Content", ...]
    noise: int


class SeededTask(Task):
    """A set of these has the same order each time that a seed is played."""

    def __hash__(self):
        return int(self.label)


@dataclass
class Rule:
    """`version` counts the edits to its command."""

    label: str
    parents: list[str]
    is_temp: bool
    is_noisy: bool
    pack: int
    version: int = 0
    cpus: int = 1


class Workflow:
    """`rules` come after their parents. `files` are on the laptop, and `recorded` has what
    Snakemake has on record of each rule, whose file may have been deleted as a temp file."""

    def __init__(self, random):
        self.rules, self.files, self.recorded, self.contents = {}, {}, {}, {}
        # The temp files that Snakemake has deleted from the laptop.
        self.deleted = set()
        sizes = random.choice([[1], [1, 8], [8]])
        for label in map(str, range(random.randint(1, 6))):
            count = min(len(self.rules), random.choice([0, 1, 1, 1, 2]))
            parents = sorted(random.sample(list(self.rules), count))
            is_temp, is_noisy = random.random() < 0.5, random.random() < 0.2
            self.rules[label] = Rule(label, parents, is_temp, is_noisy, random.choice(sizes))
        for rule in self.rules.values():
            rule.is_temp &= bool(self.children(rule.label))
        self.leaves = [label for label in self.rules if not self.children(label)]

    def children(self, label):
        return [rule.label for rule in self.rules.values() if label in rule.parents]

    def with_descendants(self, labels):
        found = set(labels)
        for rule in self.rules.values():
            if found.intersection(rule.parents):
                found.add(rule.label)
        return found

    def with_ancestors(self, labels):
        found = set(labels)
        for rule in reversed(self.rules.values()):
            if rule.label in found:
                found.update(rule.parents)
        return found

    def with_all_affected(self, labels):
        """What must run if these do: what comes after them, and the makers of deleted inputs."""
        found, count = set(labels), 0
        while count != len(found):
            count = len(found)
            inputs = {parent for label in found for parent in self.rules[label].parents}
            found = self.with_descendants(found | (inputs & self.deleted))
        return found

    def is_up_to_date(self, label):
        rule, content = self.rules[label], self.recorded.get(label)
        inputs = tuple(self.recorded.get(parent) for parent in rule.parents)
        return content is not None and (content.version, content.inputs) == (rule.version, inputs)

    def to_run(self, targets):
        """A job that lacks a temp file brings in its maker, and that all which comes after it."""
        involved = self.with_ancestors(targets)
        labels, count = {label for label in involved if not self.is_up_to_date(label)}, 0
        while count != len(labels):
            count = len(labels)
            inputs = {parent for label in labels for parent in self.rules[label].parents}
            labels = self.with_descendants(labels | (inputs - self.files.keys())) & involved
        return sorted(labels)

    def task(self, label, makers):
        """`makers` has the tasks of those inputs that are not taken from the laptop."""
        rule, inputs = self.rules[label], {}
        for parent in rule.parents:
            if parent in makers:
                inputs[path_of(parent)] = TaskOutput(makers[parent], path_of(parent))
            else:
                inputs[path_of(parent)] = LaptopFile(Path("/project", parent))
        output = Output(path_of(label), Path("/project", label))
        output = replace(output, is_temporary=rule.is_temp, is_expendable=rule.is_temp)
        request = Request(cpus=rule.cpus, pack=rule.pack)
        stages = ((Command(str(rule.version)),),)
        return SeededTask("rule", stages, label, inputs, (output,), request=request)

    def output(self, label, version, inputs, noise):
        return Content(label, version, tuple(inputs), noise if self.rules[label].is_noisy else 0)

    def as_file(self, content):
        digest = hashlib.sha256(repr(content).encode()).hexdigest()
        self.contents[digest] = content
        return StoredFile(digest, 1, 0o644)


def path_of(label):
    return f"work/{label}"


def version_of(task):
    return int(task.stages[0][0].script)
