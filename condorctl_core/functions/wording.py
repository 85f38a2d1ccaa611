"""The executor's keywords, for messages about a call."""

import os
from collections.abc import Sequence

from condorctl_core.project.wording import Wording


class CallWording(Wording):
    def subject(self, name: str) -> str:
        return name

    def to_send(self, name: str) -> str:
        return f"add {name!r} to the executor's `inputs`"

    def to_declare(self, patterns: Sequence[str]) -> str:
        start, is_computed, _ = patterns[0].partition("{")
        if not is_computed:
            return self.to_send(start)
        if folder := os.path.dirname(start):
            return f"pass its path as an argument, or {self.to_send(folder)}"
        return "pass its path as an argument"

    def to_leave_out(self, name: str) -> str:
        return f"add {name!r} to the executor's `leave_out`"

    def to_pass(self, variable: str) -> str:
        return f"add {variable!r} to the executor's `env`"

    def to_bring_software(self) -> str:
        return "give the executor `conda` or `container`"

    def to_keep_new(self) -> str:
        return "add it to the executor's `outputs`"

    def to_keep_change(self, name: str) -> str:
        return "make the same change here"
