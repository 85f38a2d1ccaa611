"""What a project asks of a front end: who makes a path, is it changing, and what did they leave?"""

from collections.abc import Container, Hashable, Mapping, Sequence

from condorctl_core.model.task import PoolFile, TaskOutput
from condorctl_core.project.ledger import Loss
from condorctl_core.project.lineage import Lineage
from condorctl_core.project.part import Part


class Makers:
    """These answers are for tasks that stand alone: nobody, no, and nothing. A workflow has others.

    Paths are absolute ones of the laptop, also for files that are not there.
    """

    # Who makes this path?

    def maker(self, path: str) -> Hashable | None:
        """The `Part.job` that writes it: as an output, inside one, or as a side file."""
        return None

    def outputs(self) -> list[str]:
        """With the logs."""
        return []

    def is_output(self, path: str) -> bool:
        return False

    def holds_outputs(self, folder: str) -> bool:
        return False

    def expected(self, path: str) -> TaskOutput | None:
        """The task of the same DAG from which it will come."""
        return None

    def elsewhere(self, path: str, part: Part) -> TaskOutput | PoolFile | None:
        """A file that is not on the laptop, and that the part may get without declaring it."""
        return None

    def paths_elsewhere(self, prefix: str) -> list[str]:
        return []

    def has_files_elsewhere(self, folder: str, but_for: Container[str]) -> bool:
        """Whether a job would find more there than the laptop has, and those paths in its tree."""
        return False

    # Is it changing now?

    def is_in_flux(self, path: str) -> bool:
        """Whether it is an output that is still to be written or deleted."""
        return False

    def is_settled(self, path: str) -> bool:
        """Whether neither it nor a folder above it is in flux, nor the output that it goes with."""
        return True

    # What have they left?

    def note_changed_files(self) -> None:
        """What earlier tasks have left may have changed since, as by `chmod`."""

    def lineage(self, parts: Sequence[Part]) -> Lineage:
        return Lineage()

    def last_run(self, part: Part) -> tuple[float, float]:
        """When it last started and ended, on the laptop too. Zeros if that is not known."""
        return 0, 0

    def misses(self, parts: Sequence[Part], losses: Mapping[str, Loss]) -> str:
        """Who needs on the laptop what these parts have left on their node, and what to do."""
        return ""
