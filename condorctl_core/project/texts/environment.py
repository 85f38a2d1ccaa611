"""The variables that the user's program has set, as a job on a node needs them."""

import os
import re
from collections.abc import Mapping
from itertools import takewhile

from condorctl_core.laptop import slashed
from condorctl_core.model.task import ROOT, PathAddition
from condorctl_core.project.shell_variables import SEARCH_PATH
from condorctl_core.project.tree import Tree
from condorctl_core.text import VARIABLE_NAME

Variables = Mapping[str, str | PathAddition]

TMPDIR_VARIABLES = ("TMPDIR", "TMP", "TEMP", "TEMPDIR")

# Snakemake sets the first ones for each job, and only HTCondor knows which cards are the job's.
_NOT_INHERITED = (*TMPDIR_VARIABLES, "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")
_NODES_OWN = re.compile(r"/(usr|etc|opt|s?bin|lib\w*|var|tmp|run|cvmfs)(/|$)")


def inherited(changes: Mapping[str, tuple[str | None, str]]) -> Variables:
    """`changes` has the earlier and the present value of each variable."""
    return {
        name: _addition(earlier, value) if earlier and SEARCH_PATH.fullmatch(name) else value
        for name, (earlier, value) in sorted(changes.items())
        if VARIABLE_NAME.fullmatch(name) and name not in _NOT_INHERITED
    }


def search_folders(variables: Variables) -> dict[str, list[str]]:
    """The entries of each variable that lists folders, such as PATH."""
    return {
        name: [*value.before, *value.after] if isinstance(value, PathAddition) else value.split(":")
        for name, value in variables.items()
        if SEARCH_PATH.fullmatch(name)
    }


def on_node(variables: Variables, tree: Tree) -> Variables:
    return {name: _value_on_node(value, tree) for name, value in variables.items()}


def entries_of(search_path: str) -> list[str]:
    """As a node spells them."""
    return [slashed.for_node(entry) for entry in search_path.split(os.pathsep) if entry]


def _addition(earlier: str, value: str) -> PathAddition:
    """The laptop's own entries stay here, and the node's take their place."""
    old, entries = set(entries_of(earlier)), entries_of(value)
    before = list(takewhile(lambda entry: entry not in old, entries))
    after = (entry for entry in entries[len(before) :] if entry not in old)
    return PathAddition(tuple(before), tuple(after))


def _value_on_node(value: str | PathAddition, tree: Tree) -> str | PathAddition:
    if isinstance(value, PathAddition):
        before, after = (tuple(map(tree.rewrite, own)) for own in (value.before, value.after))
        return PathAddition(before, after)
    value = tree.rewrite(value)
    # In the tree, a tool can make its cache folder. At the laptop's own path, it could not.
    top = re.match(r"/[^/:]+(?=[^:]*$)", value)
    is_laptops = top and os.path.isdir(slashed.from_node(top[0])) and not _NODES_OWN.match(value)
    return ROOT + value if is_laptops and not tree.project.is_in_place(value) else value
