"""What a call is known by in another process, whatever has become of the rest of its script."""

import hashlib
import sys
import types
import warnings
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import Any

from cloudpickle import cloudpickle

from condorctl_core.functions.on_node.pickling import Paths, Pickler
from condorctl_core.functions.state.capturing import State
from condorctl_core.functions.state.packing import Packer, Parcel
from condorctl_core.model.snapshot import fingerprint

_PLAIN = {int, float, str, bool, type(None)}
# What a function does. Its file and its lines are left out.
_OF_CODE = (
    *("co_name", "co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_exceptiontable"),
)

# For the whole process, since two executors must not give two calls one seed.
_seen = Counter[bytes]()


def next_id(setup: str, arguments: str) -> str:
    """Identical calls are told apart by their number. Seeds follow from what is after a `_`."""
    stamps, mark, steady = setup.rpartition("_")
    digest = hashlib.blake2b(f"{steady} {arguments}".encode(), digest_size=12).digest()
    _seen[digest] += 1
    return f"{stamps}{mark}{digest.hex()}-{_seen[digest]}"


class Pieces(list[str]):
    """Those of a parcel. Another parcel may have them among its values."""

    __slots__ = ("identity",)
    identity: str

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class IdentifyingPacker(Packer):
    def pack(self, values: Iterable[object], *more: Any, **options: Any) -> Parcel:
        values = list(values)
        parcel = super().pack(values, *more, **options)
        parcel.pieces = pieces = Pieces(map(sys.intern, parcel.pieces))
        is_plain = all(type(one) in _PLAIN or (type(one) is list and not one) for one in values)
        # The pickle of plain values is the same in any process. That of others may happen to be.
        described = None if is_plain else _describe(values)
        pieces.identity = described or " ".join(pieces)
        return parcel


def of(parcel: Parcel) -> str:
    assert isinstance(parcel.pieces, Pieces)
    return parcel.pieces.identity


def of_setup(
    function: object, packed: Parcel, state: Parcel, argv: Sequence[str], is_chunk: bool
) -> str:
    """If it uses values that differ in each run, those come first, with a `_` after them."""
    assert isinstance(state, State)
    # A kernel's arguments are not the user's, and differ each time.
    typed = () if "ipykernel" in sys.modules else argv[1:]
    counted = fingerprint([of(packed), of(state.counted or state), typed, is_chunk])
    steady_function = of(packed)
    if stamps := state.stamps & packed.names:
        steady_function = _describe([function], stamps) or steady_function
    steady = fingerprint([steady_function, of(state.steady or state), typed, is_chunk])
    return steady if steady == counted else f"{counted[:16]}_{steady}"


def _describe(value: object, left_out: Container[str] = ()) -> str | None:
    digest = hashlib.sha256()

    def write(data: Any) -> None:
        digest.update(data.raw() if hasattr(data, "raw") else data)

    try:
        describer = _Describer(types.SimpleNamespace(write=write), Paths(), {})
        describer.left_out = left_out
        describer.dump(value)
    except Exception:  # noqa: BLE001 - a class may raise anything
        return None
    return digest.hexdigest()


class _Describer(Pickler):
    """Its pickles cannot be loaded. They lack all that differs from one process to the next."""

    # Names of globals.
    left_out: Container[str] = ()

    def persistent_id(self, value: Any) -> object:
        if type(value) is str:
            # Cloudpickle gives each class of a script a random name.
            is_random = value in cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
            return b"class" if is_random else b"'" + value.encode(errors="surrogatepass")
        if type(value) is Pieces:
            return value.identity.encode()
        if value is warnings.filters:
            # Scikit-learn sends them along. Those that count are in the state.
            return b"filters"
        if type(value) in (set, frozenset):
            return [type(value), *sorted(value, key=repr)]
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return tuple, tuple(getattr(value, name) for name in _OF_CODE)
        if type(value).__module__ == "sklearn.callback._callback_context":
            # Each fit of a search gets one, with the time and a random id for its progress bar.
            return tuple, (getattr(value, "task_id", None),)
        torch = sys.modules.get("torch")
        if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
            # Its pickle has an address.
            with suppress(TypeError, RuntimeError):
                facts = type(value), str(value.device), value.requires_grad, value.grad
                return tuple, (*facts, vars(value), value.detach().cpu().numpy())
        reduced = super().reducer_override(value)
        if isinstance(value, type | types.FunctionType) and _has_setter(reduced):
            make, arguments, (attributes, slots), *rest = reduced
            attributes = _without(attributes, ["__firstlineno__"])
            if isinstance(value, types.FunctionType):
                # The script's name, and modules that other lines have imported.
                arguments = arguments[0], *arguments[2:]
                slots = _without(slots, ["_cloudpickle_submodules"])
                slots["__globals__"] = _without(slots["__globals__"], self.left_out)
            return make, arguments, (attributes, slots), *rest
        return reduced


def _has_setter(reduced: object) -> bool:
    return isinstance(reduced, tuple) and len(reduced) == 6 and isinstance(reduced[2], tuple)


def _without(values: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in names}
