"""A task as one try sends it, with what it takes to judge its outcome."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from condorctl_core.model.task import Software, Task
from condorctl_core.project.learning.clues import Clues
from condorctl_core.project.part import Part
from condorctl_core.project.view.views import Views
from condorctl_core.software.texts.commands import Uses


@dataclass(kw_only=True)
class Draft:
    """`secrets` are the variables that it names, and that stay on the laptop.

    `software_with` gives the software that it would get if it were known to use that much more.
    It `may_repeat` unless it updates a file that the nodes share. `remarks` are for the user.
    `rewrite` gives a text the paths that its command has.
    """

    task: Task
    parts: Sequence[Part]
    views: Views
    clues: Clues
    secrets: Sequence[str]
    software_with: Callable[[Uses], Sequence[Software]]
    may_repeat: bool = True
    remarks: Sequence[str] = ()
    rewrite: Callable[[str], str] = str

    @property
    def identity(self) -> tuple[str, str]:
        return self.task.name, self.task.label

    @property
    def subject(self) -> str:
        return self.views.project.wording.subject(self.task.name)
