"""Shows what calls would send, and runs none."""

from dataclasses import dataclass

from condorctl_core.functions.calls import Call
from condorctl_core.project.review.preview import Preview
from condorctl_core.project.view.draft import Draft
from condorctl_core.text import counted, printable
from condorctl_core.units import format_bytes

_MOST_FILES = 20


@dataclass
class _Function:
    preview: Preview
    calls: int = 0
    pickled_bytes: int = 0
    shown_calls: int = 0


class DryRun:
    def __init__(self) -> None:
        self._functions: dict[str, _Function] = {}
        self._pieces: set[str] = set()

    def add(self, call: Call, draft: Draft) -> None:
        function = self._functions.setdefault(call.name, _Function(Preview(draft.views.project)))
        function.preview.add(draft)
        function.calls += 1
        for parcel in call.function, call.arguments:
            function.pickled_bytes += sum(map(len, parcel.pieces))
            for name in parcel.files.keys() - self._pieces:
                self._pieces.add(name)
                function.pickled_bytes += parcel.files[name].stat().st_size

    def show(self, only_the_first: bool = False) -> None:
        """For each function with further calls, or else for those that were never shown."""
        for name, function in self._functions.items():
            if function.shown_calls == function.calls or (only_the_first and function.shown_calls):
                continue
            function.shown_calls = function.calls
            print(f"{counted(function.calls, 'call')} of {printable(name)} would send:")
            print(f"  The function and its arguments ({format_bytes(function.pickled_bytes)})")
            for line in function.preview.lines(_MOST_FILES):
                print(f"  {line}")
