"""One command of a task: a rule's job, a script or a call."""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False, slots=True)
class Part:
    """`wildcards` tell it from the others of its `name`, as a row's values do in a sweep.

    `left_out` and `outputs` are as the user wrote them. `shadow` is the depth of a rule's
    `shadow:`. `job` is the front end's own object for it.
    """

    name: str
    wildcards: Mapping[str, str] = field(default_factory=dict)
    left_out: Sequence[str] = ()
    outputs: Sequence[str] = ()
    shadow: str | None = None
    job: Hashable = None

    @property
    def key(self) -> str:
        return key_of(self.name, self.wildcards)

    @property
    def sees_the_project(self) -> bool:
        return "minimal" not in (self.shadow or "")


def key_of(name: str, wildcards: Mapping[str, str]) -> str:
    """Records store it."""
    return json.dumps([name, sorted(wildcards.items())])
