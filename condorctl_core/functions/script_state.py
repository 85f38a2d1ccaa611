"""Reads what a forked process would inherit from the script. on_node/script.py applies it."""

from collections.abc import Callable, Iterable
from typing import Any

from condorctl_core.functions.on_node import messages, settings
from condorctl_core.functions.on_node.pickling import Paths
from condorctl_core.functions.on_node.seeds import Seeds
from condorctl_core.functions.packing import Packer, Parcel


class ScriptState:
    """For one executor."""

    def __init__(
        self, packer: Packer, initializer: Callable[..., object] | None, initargs: Iterable[Any]
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._packer = packer
        self._initializer = initializer
        self._initargs = tuple(initargs)
        self._seeds = Seeds()
        self._latest: tuple[Parcel, Parcel] | None = None

    def capture(self, function: Parcel, arguments: Parcel, may_have_changed: bool) -> Parcel:
        """Gives the same object for as long as nothing changes.

        Unless it `may_have_changed`, no code of the user's has run since `function` was packed.
        """
        if self._latest and self._latest[0] is function and not may_have_changed:
            return self._latest[1]
        parcel = self._read()
        if self._latest and self._latest[1] == parcel:
            parcel = self._latest[1]
        self._latest = function, parcel
        return parcel

    def _read(self) -> Parcel:
        files = {}

        def pieces(values: Iterable[object]) -> list[str]:
            inner = self._packer.pack(values, Paths())
            files.update(inner.files)
            return inner.pieces

        state = {
            "settings": {name: pieces([found]) for name, found in settings.read().items()},
            "logging": messages.read_logging(lambda _: True),
            "warnings": messages.read_warnings(),
            "seeds": self._seeds.read(),
            "initializer": self._initializer and (self._initializer, pieces(self._initargs)),
        }
        parcel = self._packer.pack([state], Paths())
        parcel.files |= files
        return parcel
