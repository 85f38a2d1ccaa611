"""Pickles the values of the user's modules, each by itself, so that one spoils no other."""

import ast
import hashlib
import os
import re
import sys
import threading
import types
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Any

from condorctl_core.functions.on_node.libraries import ASSIGN, DELETE
from condorctl_core.functions.on_node.modules import CELL, Place, kind_of, reference_to
from condorctl_core.functions.on_node.pickling import Paths
from condorctl_core.functions.state import user_modules
from condorctl_core.functions.state.library_changes import LibraryChanges
from condorctl_core.functions.state.module_texts import Stores
from condorctl_core.functions.state.module_values import Survey, contents_of, is_plain
from condorctl_core.functions.state.packing import Packer, Parcel, ParcelPickler
from condorctl_core.functions.state.setters import SPOILS, UNKNOWN, Change
from condorctl_core.functions.state.user_modules import UserModule
from condorctl_core.functions.state.variables import set_by_script
from condorctl_core.laptop import system
from condorctl_core.laptop.digests import stamp_of
from condorctl_core.software.texts.credentials import is_secret_variable

_DEEPEST_PLACE = 5
_MOST_JUDGED_TEXTS = 2000
_SHORTEST_SECRET, _LONGEST_SECRET = 6, 8192
# Inside a function.
_RESEEDED = re.compile(r"(?m)^[ \t]+(?:\w+\.)*(\w+)\.(?:seed|manual_seed|set_?state)\(")
_SURE_NAME = re.compile(r"passw|secret", re.IGNORECASE)
_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_SECRET = "seems to hold a secret that `env=` does not name"


class _Cell(int):
    """The number of a closure's variable. Functions that share it are pickled one by one."""


class _SecretError(Exception):
    pass


class _Secrets:
    """A module may hold what it has read from a variable or from a file of credentials."""

    def __init__(self, given: Mapping[str, str], texts: list[str]) -> None:
        self._given = set(given.values())
        self._long_given = [one for one in self._given if len(one) >= _SHORTEST_SECRET]
        self._texts = texts
        self._of_the_shell = [
            value
            for name, value in os.environ.items()
            if len(value) >= _SHORTEST_SECRET and value not in self._given
            if is_secret_variable(name, value) and not os.path.exists(value)
        ]

    def is_in(self, text: str) -> bool:
        return any(secret in text for secret in self._of_the_shell)

    def looks_like_one(self, name: str, text: str) -> bool:
        """Code travels anyway. Under a name like `key`, a mere word is no secret."""
        if not _SHORTEST_SECRET <= len(text) <= _LONGEST_SECRET:
            return False
        is_a_word = " " in text or not any(map(str.isdigit, text))
        if not name.isidentifier() or (is_a_word and not _SURE_NAME.search(name)):
            name = ""
        if not is_secret_variable(name, text) or any(one in text for one in self._long_given):
            return False
        return not (os.path.exists(text) or any(text in code for code in self._texts))


class _ValuePickler(ParcelPickler):
    """For the value at `place`. Other objects in `places` are sent as references."""

    def __init__(
        self,
        *arguments: Any,
        place: Place,
        root: object,
        places: Mapping[int, Place],
        modules: Mapping[str, UserModule],
        secrets: _Secrets | None,
        cells: dict[int, int],
        renews_locks: bool,
    ) -> None:
        super().__init__(*arguments)
        self._cells = cells
        self._renews_locks = renews_locks
        self._root = root
        self._places = places
        self._user_modules = modules
        self._secrets = secrets
        self._name = self._latest_text = place[-1]
        self._judged = 0

    def persistent_id(self, value: object) -> object:
        if type(value) is str:
            self._refuse_if_secret(value)
        elif type(value) is bytes and len(value) <= _LONGEST_SECRET and value.isascii():
            self._refuse_if_secret(value.decode())
        elif id(value) in self._places and value is not self._root:
            self.code_names.add(self._places[id(value)][1])
            return reference_to(self._places[id(value)])
        elif type(value) is _Cell:
            return reference_to((CELL, str(int(value))))
        elif value is None or type(value) in (bool, int, float):
            # The next text is another key, and not this one's value.
            self._latest_text = ""
        return super().persistent_id(value)

    def _refuse_if_secret(self, text: str) -> None:
        if not self._secrets:
            return
        self._judged += 1
        # A key comes right before its value.
        names = {self._name, self._latest_text} if self._judged < _MOST_JUDGED_TEXTS else set()
        if self._secrets.is_in(text):
            raise _SecretError
        if any(self._secrets.looks_like_one(name, text) for name in names):
            raise _SecretError
        self._latest_text = text

    def reducer_override(self, value: Any) -> Any:
        if type(value) in _LOCKS and self._renews_locks and value is not self._root:
            return _LOCKS[type(value)], ()
        if isinstance(value, threading.Thread | type(os.environ)):
            raise TypeError("It belongs to this process.")
        if type(value) is not types.FunctionType:
            return super().reducer_override(value)
        reduced = super().reducer_override(value)
        home = value.__globals__.get("__name__")
        if reduced is NotImplemented or home not in self._user_modules or len(reduced) < 6:
            return reduced
        # It must see its module's globals, and no copy of them.
        self._sources.add(f"import {home}")
        make, (code, _, *arguments), (attributes, slots), *rest = reduced
        slots = {**slots, "__globals__": {}, "_cloudpickle_submodules": []}
        return make, (code, value.__globals__, *arguments), (attributes, slots), *rest

    def _shared_cell(self, cell: types.CellType, empty: types.CellType) -> object:
        if id(cell) in self._places:
            return cell
        return _Cell(self._cells.setdefault(id(cell), len(self._cells)))


def _apart_from_its_name(value: Any) -> Any:
    """After `functools.wraps`, pickle would send a patch as the name of what it has replaced."""
    if type(value) is not types.FunctionType or value.__code__.co_qualname == value.__qualname__:
        return value
    copy = types.FunctionType(
        value.__code__, value.__globals__, None, value.__defaults__, value.__closure__
    )
    copy.__kwdefaults__ = value.__kwdefaults__
    update_wrapper(copy, value)
    copy.__dict__ = vars(value)
    return copy


def _telling_name(change: Change) -> str:
    """In `init(password)`, only the variable tells that its value is a secret."""
    arguments = change.call.args if change.call else []
    for word in re.findall(r"\w+", " ".join(map(ast.unparse, arguments))):
        if word != "key" and is_secret_variable(word, "any"):
            return str(word)
    last = change.route[-1]
    return last if isinstance(last, str) else str(last[0])


class PackedModules:
    """The modules that `sources` can reach, as they are now. `given` are the variables of `env=`.

    `description` is for on_node/modules.py. `parcel` has what the node needs for that, and
    `values` all that was pickled. `reseeded` names the generators that its code seeds itself.
    """

    def __init__(self, packer: Packer, sources: Collection[str], given: Mapping[str, str]) -> None:
        self._packer = packer
        self._given = given
        self._loaded = user_modules.loaded()
        self._count = len(sys.modules)
        texts = user_modules.user_texts()
        self._stores = Stores(texts)
        self._secrets = _Secrets(given, texts)
        self.modules = user_modules.reached(sources, self._loaded)
        self._sources = sources
        self._cell_count = len(user_modules.cells())
        self._pack()
        # A registry leads to the modules that have filled it.
        while more := [
            module
            for module in user_modules.reached({*sources, *self.parcel.sources}, self._loaded)
            if module not in self.modules
        ]:
            self.modules = [one for one in self._loaded.values() if one in [*self.modules, *more]]
            self._pack()
        self._mark = self._present_mark()
        self.reseeded = sorted(set(_RESEEDED.findall(self._code)) - {"random", "torch", "cuda"})

    def is_current(self) -> bool:
        if self._cell_count != len(user_modules.cells()):
            return False
        if self._count != len(sys.modules):
            if user_modules.loaded() != self._loaded:
                return False
            self._count = len(sys.modules)
        return self._mark is not None and self._mark == self._present_mark()

    def _present_mark(self) -> object:
        """It takes no longer than one pickling of what can change."""
        changes = self._changes.read()
        if not (self.modules or changes):
            return ()
        digest = hashlib.sha256()

        def write(data: Any) -> None:
            digest.update(data.raw() if hasattr(data, "raw") else data)

        with suppress(Exception):
            file = types.SimpleNamespace(write=write)
            pickler = self._pickler(("",), None, self._unsent, None)(file, Paths(), Parcel())
            pickler.dump(self._changeable)
            for change in changes:
                try:
                    pickler.dump((change.how, change.route, change.value))
                except Exception:  # noqa: BLE001 - a class may raise anything
                    write(kind_of(change.value).encode())
            kinds = list(map(kind_of, self._opaque.values()))
            stamps = [stamp_of(system.stat(module.file)) for module in self.modules]
            ids = [list(map(id, namespace.values())) for namespace in self._namespaces]
            ids.append([id(contents_of(cell)) for cell in self._surveyed_cells])
            return digest.digest(), stamps, ids, kinds
        return None

    def _pack(self) -> None:
        for module in self.modules:
            user_modules.refuse_if_edited(module)
        self._code = "\n".join([*self._sources, *(module.text for module in self.modules)])
        self._changes = LibraryChanges({})
        patched = {change.route for change in self._changes.read() if change.how == ASSIGN}
        survey = Survey(self.modules, self._stores, set_by_script(), self._given, patched)
        self._cells: dict[int, int] = {}
        self._opaque: dict[Place, Any] = {}
        self.parcel = Parcel(sources={f"import {module.name}" for module in self.modules})
        self.values: dict[Place, Any] = {}
        self.description: dict[str, Any] = {
            "modules": [module.name for module in self.modules],
            "plain": {},
            "pickled": {},
            "missing": {},
            "aliases": survey.aliases,
            "deleted": survey.deleted,
            "left_to_calls": [],
            "in_script": {
                name: survey.places[id(value)]
                for name, value in list(vars(sys.modules["__main__"]).items())
                if id(value) in survey.places and not name.startswith("_")
            },
            "subclasses": survey.subclasses,
        }
        globals_ = {id(vars(one.module)): (name, "__dict__") for name, one in self._loaded.items()}
        self._places = survey.places | globals_
        self._namespaces = survey.namespaces
        for place, value in survey.values.items():
            self._add(place, value)
        self._add_changes()
        self._surveyed_cells = survey.cells
        self._changeable = [value for value in self.values.values() if not is_plain(value)]
        sent = set(map(id, self._changeable))
        self._unsent = {key: place for key, place in self._places.items() if key not in sent}
        # An id stands for one object only while that lives.
        self._alive = [list(namespace.values()) for namespace in self._namespaces]
        self._alive.append(list(map(contents_of, survey.cells)))

    def _add_changes(self) -> None:
        if self._opaque:
            self._changes = LibraryChanges({id(one): at for at, one in self._opaque.items()})
        imported = set(self.description["modules"])
        found: dict[str, tuple[object, ...]] = {}
        for change in self._changes.read():
            # A node imports a module that registers something, if the call needs that.
            if change.importer in imported or (change.importer and "register" in change.route[-1]):
                continue
            if change.how == SPOILS:
                problem = f"cannot be pickled, and the script has called its `{change.route[-1]}`"
                self.description["missing"][change.route[:-1]] = problem, None
                continue
            sent = self._packed_change(change)
            if change.how not in (ASSIGN, DELETE) and self._calls(change):
                # A call does the same itself, so it is no loss if a node cannot repeat it.
                if not isinstance(sent, list):
                    continue
                self.description["left_to_calls"].append(change.route)
            key = repr((change.route, sent))
            found.pop(key, None)
            found[key] = change.how, change.route, sent
        self.description["changes"] = list(found.values())

    def _calls(self, change: Change) -> bool:
        owner, name = change.route[-2:]
        return (f"{owner}.{name}(" if name in dir(dict) else f"{name}(") in self._code

    def _packed_change(self, change: Change) -> list[str] | tuple[str, str | None]:
        if change.how == UNKNOWN:
            return "depends on values that are gone or have changed", None
        try:
            pickler = self._pickler((_telling_name(change),), None, self._places, self._secrets)
            parcel = self._packer.pack([_apart_from_its_name(change.value)], Paths(), pickler)
        except _SecretError:
            return _SECRET, None
        except Exception as error:  # noqa: BLE001 - a class may raise anything
            return f"cannot be pickled ({type(error).__name__})", kind_of(change.value)
        self.parcel.sources |= parcel.sources
        self.parcel.texts |= set(filter(os.path.isfile, parcel.texts))
        self.parcel.files |= parcel.files
        self.parcel.names |= parcel.names
        return parcel.pieces

    def _add(self, place: Place, value: Any) -> None:
        name, value = place[-1], _apart_from_its_name(value)
        try:
            pickler = self._pickler(place, value, self._places, self._secrets)
            parcel = self._packer.pack([value], Paths(), pickler)
        except _SecretError:
            is_fixed = len(place) == 2 and is_plain(value)
            may_be_new = not is_fixed and self._stores.may_change(place[1])
            self._add_in_parts(place, value, _SECRET, may_be_new)
            return
        except Exception as error:  # noqa: BLE001 - a class may raise anything
            self._add_in_parts(place, value, f"cannot be pickled ({type(error).__name__})")
            return
        self.values[place] = value
        self.parcel.sources |= parcel.sources
        self.parcel.names |= parcel.names
        self.parcel.texts |= self._new_texts(place, value, parcel)
        if is_plain(value) and not parcel.files:
            self.description["plain"][place] = value
        else:
            self.parcel.files |= parcel.files
            self.description["pickled"][place] = parcel.pieces, self._stores.may_rebind(name)

    def _new_texts(self, place: Place, value: object, parcel: Parcel) -> set[str]:
        """The paths that the module's file names are weighed with its code."""
        may_be_new = self._stores.may_rebind if is_plain(value) else self._stores.may_change
        if not any(map(may_be_new, place[1:])):
            return set()
        code = self._loaded[place[0]].text
        return {text for text in parcel.texts if text not in code}

    def _add_in_parts(
        self, place: Place, value: Any, problem: str, may_be_new: bool = False
    ) -> None:
        """The node keeps what its import has made, if that is of the same kind."""
        if not self._add_members(place, value):
            may_be_new |= self._stores.may_rebind(place[-1])
            kind = None if may_be_new else kind_of(value)
            self.description["missing"][place] = problem, kind
            if kind and not is_plain(value):
                self._opaque[place] = value

    def _add_members(self, place: Place, value: Any) -> bool:
        """Into the node's object, so that a lock or a key does not hold back what is beside it."""
        members = value
        if type(value).__module__ in (*self._loaded, "types", "argparse"):
            members = value if isinstance(value, dict) else getattr(value, "__dict__", None)
        if not isinstance(members, dict) or not all(type(key) is str for key in members):
            return False
        if len(place) >= _DEEPEST_PLACE or (len(place) == 2 and self._stores.may_rebind(place[1])):
            return False
        self._namespaces.append(members)
        for key, member in list(members.items()):
            self._add((*place, key), member)
        return True

    def _pickler(
        self, place: Place, root: object, places: Mapping[int, Place], secrets: _Secrets | None
    ) -> Callable[..., ParcelPickler]:
        return partial(
            _ValuePickler,
            place=place,
            root=root,
            places=places,
            modules=self._loaded,
            secrets=secrets,
            cells=self._cells,
            # Otherwise the node's own object is as good.
            renews_locks=len(place) == 1 or self._stores.may_change(place[1]),
        )
