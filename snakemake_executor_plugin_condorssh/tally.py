"""Counts the files that went to each rule's jobs without being declared."""

import os
from collections.abc import Iterable, Iterator

from condorctl_core.text import counted, printable
from condorctl_core.units import format_bytes
from snakemake_executor_plugin_condorssh.view.refusals import some_paths


class Tally:
    def __init__(self) -> None:
        self._sizes: dict[str, dict[str, int]] = {}

    def add(self, rule: str, paths: Iterable[str]) -> None:
        known = self._sizes.setdefault(rule, {})
        for path in paths:
            if path not in known and os.path.isfile(path):
                known[path] = os.path.getsize(path)

    def notices(self) -> Iterator[str]:
        """One for each rule, with the largest files first. They are given only once."""
        rules, self._sizes = self._sizes, {}
        for rule, sizes in rules.items():
            if largest_first := sorted(sizes, key=lambda path: (-sizes[path], path)):
                amount = f"{counted(len(sizes), 'file')} ({format_bytes(sum(sizes.values()))})"
                yield (
                    f"Rule {printable(rule)} also gets {amount} that it does not declare: "
                    f"{some_paths(largest_first)}."
                )
