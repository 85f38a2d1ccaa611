"""Decides which values of the user's modules a node gets, after it has imported their files.

We were not there at the import, and cannot tell what has changed since. So all data travels, and
of functions and classes those that are not the file's.
"""

import datetime
import io
import os
import sys
import types
from abc import ABCMeta
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from importlib.util import resolve_name
from pathlib import PosixPath
from typing import Any

from condorctl_core.functions.on_node.modules import Place
from condorctl_core.functions.on_node.pickling import is_dispatcher
from condorctl_core.functions.state.module_texts import ASKS_FOR_HARDWARE, Binding, Scope, Stores
from condorctl_core.functions.state.user_modules import UserModule, functions_in

_PLAIN = {int, float, complex, bool, str, bytes, type(None), PosixPath, datetime.datetime}
# Nothing but its identity counts, or it belongs to the process.
_NO_DATA = (io.IOBase, types.ModuleType, type(os.environ))
_MISSING = object()
_DEEPEST_PLACE = 12


def is_plain(value: Any) -> bool:
    """It cannot change, and needs no import."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    return type(value) in _PLAIN


class Survey:
    """`values` are to be sent. `aliases` lead to another place that has the same object.

    `places` has, by their ids, the objects that other values must refer to and not copy.
    `namespaces` and `cells` are all that it has looked into. The script has set `set_variables`,
    and `env=` names those that are `given`. It has assigned to the `patched` places of libraries.
    """

    def __init__(
        self,
        modules: Iterable[UserModule],
        stores: Stores,
        set_variables: Collection[str],
        given: Collection[str],
        patched: Collection[Place],
    ) -> None:
        self.values: dict[Place, Any] = {}
        self.aliases: dict[Place, Place] = {}
        self.deleted: list[Place] = []
        self.places: dict[int, Place] = {}
        self.namespaces: list[Mapping[Any, Any]] = []
        self.subclasses: list[type] = []
        self.cells: list[types.CellType] = []
        self._modules = {module.name: module for module in modules}
        self._stores = stores
        self._set_variables = set(set_variables).difference(given)
        self._given = given
        self._patched = patched
        self._held: list[tuple[Place, Any]] = []
        self._lists_subclasses = any("__subclasses__" in text for text in stores.texts)
        for name, module in self._modules.items():
            self._look_into(module.module, (name,), module.scope)
        # Last, so that an object which has a name goes by that.
        for place, value in self._held:
            self._add_data(place, value, Binding())

    def _look_into(self, owner: Any, above: Place, scope: Scope) -> None:
        self.namespaces.append(vars(owner))
        for name in sorted(scope.names.keys() - vars(owner).keys()):
            if self._stores.may_delete(above[-1].rpartition(".")[2], name):
                self.deleted.append((*above, name))
        for name, value in list(vars(owner).items()):
            place, binding = (*above, name), scope.names.get(name, Binding())
            if name.startswith("__") and not (binding.is_function or _is_from_the_script(value)):
                continue
            if self._is_imported(place, value, binding, scope):
                continue
            if binding.is_function and self._is_the_files(place, value, binding):
                self._add_function(place, value, binding)
            elif binding.members and _is_class_at(place, value):
                self._add_class(place, value, binding.members)
            elif len(above) == 1 or self._is_data_of_a_class(owner, name, value, binding):
                self._add_data(place, value, binding)

    def _is_imported(self, place: Place, value: object, binding: Binding, scope: Scope) -> bool:
        package = self._modules[place[0]].module.__package__
        for relative, name in [*binding.imports, *((star, place[-1]) for star in scope.stars)]:
            with suppress(ImportError, KeyError):
                home = resolve_name(relative, package)
                there = vars(sys.modules[home]).get(name, _MISSING)
                if there is value and (home in self._modules or (home, name) in self._patched):
                    self.aliases[place] = home, name
                # A library may make its attributes on demand.
                is_made = there is _MISSING and binding.imports and not binding.is_assigned
                if there is value or (is_made and not self._may_be_rebound(place)):
                    return True
        return False

    def _is_the_files(self, place: Place, value: object, binding: Binding) -> bool:
        if _is_from_the_script(value):
            return False
        if binding.is_decorated or binding.is_assigned:
            return not self._stores.may_rebind(place[-1])
        functions = functions_in(value)
        if not functions:
            return False
        code, module = functions[0].__code__, self._modules[place[0]].module
        return code.co_name == place[-1] and functions[0].__globals__ is vars(module)

    def _add_function(self, place: Place, value: Any, binding: Binding) -> None:
        if binding.is_decorated and len(place) == 2:
            self.places.setdefault(id(value), place)
        if type(value) in (staticmethod, classmethod):
            place, value = (*place, "__func__"), value.__func__
        if type(value) is not types.FunctionType:
            return
        if is_dispatcher(value):
            self.values[*place, "registry"] = vars(value)["registry"]
            return
        self.namespaces.append(vars(value))
        for name, attribute in vars(value).items():
            if not name.startswith("__") and self._stores.may_rebind(name):
                self._add_data((*place, name), attribute, Binding())
        # They were worked out at the import, from values that the script may have set before.
        keywords = value.__kwdefaults__ or {}
        if not self._is_for_the_node(binding):
            if value.__defaults__ and is_plain(value.__defaults__):
                self.values[*place, "__defaults__"] = value.__defaults__
            if keywords and is_plain(tuple(keywords.values())):
                self.values[*place, "__kwdefaults__"] = keywords
            self._add_held(place, value)

    def _add_held(self, place: Place, function: types.FunctionType) -> None:
        """A decorator keeps its state in a closure, and a function may do so in a default."""
        defaults = {
            ("__defaults__", str(at)): one for at, one in enumerate(function.__defaults__ or ())
        }
        defaults |= {
            ("__kwdefaults__", key): one for key, one in (function.__kwdefaults__ or {}).items()
        }
        for steps, value in defaults.items():
            if isinstance(value, dict | list | set):
                self._held.append(((*place, *steps), value))
        is_users = function.__globals__.get("__name__") in self._modules
        names = function.__code__.co_freevars
        for position, cell in enumerate(function.__closure__ or ()):
            above, value = (*place, "__closure__", str(position)), contents_of(cell)
            if value is _MISSING or names[position] == "__class__" or id(cell) in self.places:
                continue
            is_rebound = self._stores.may_rebind(names[position])
            if type(value) is types.FunctionType and not is_rebound:
                if len(place) < _DEEPEST_PLACE and value is not function:
                    self._add_held((*above, "cell_contents"), value)
            elif is_users and (is_rebound or not (isinstance(value, type) or is_plain(value))):
                self.places[id(cell)] = above
                self.cells.append(cell)
                self._held.append(((*above, "cell_contents"), value))

    def _add_class(self, place: Place, kind: type, members: Scope) -> None:
        self._look_into(kind, place, members)
        if "__dataclass_fields__" in vars(kind) and "__init__" not in members.names:
            questions = "".join(binding.questions for binding in members.names.values())
            made = vars(kind).get("__init__")
            self._add_function((*place, "__init__"), made, Binding(questions=questions))
        if self._lists_subclasses:
            self.subclasses += type.__subclasses__(kind)

    def _is_data_of_a_class(self, kind: type, name: str, value: object, binding: Binding) -> bool:
        """A metaclass or a decorator adds much, and does so on the node too."""
        if binding.is_function or _is_from_the_script(value):
            return True
        if functions_in(value):
            return self._stores.may_rebind(name)
        if hasattr(type(value), "__get__") or issubclass(kind, Enum):
            return False
        is_written = binding.is_assigned or self._stores.may_rebind(name)
        if is_plain(value):
            return is_written or not name.startswith("_")
        return is_written and (type(kind) in (type, ABCMeta) or type(value) in (dict, list, set))

    def _add_data(self, place: Place, value: Any, binding: Binding) -> None:
        # Such as `torch.device`.
        is_fixed = is_plain(value) or type(value).__name__ == "device"
        if not (is_fixed or isinstance(value, type | types.ModuleType)):
            first = self.places.setdefault(id(value), place)
            if first != place:
                self.aliases[place] = first
                return
        has_no_data = type(value) is object or isinstance(value, _NO_DATA)
        is_made_in_place = _is_class_at(place, value) or type(value).__module__ == "typing"
        stays = has_no_data or is_made_in_place
        if self._is_for_the_node(binding):
            stays |= is_fixed or self._is_unfit_for_a_node(place[-1], binding)
        if not stays or (self._may_be_rebound(place) and not is_made_in_place):
            self.values[place] = value

    def _is_unfit_for_a_node(self, name: str, binding: Binding) -> bool:
        """For a value that can change, and might do so in a way that no text shows."""
        asks_for_given = any(repr(variable) in binding.questions for variable in self._given)
        is_unfit = asks_for_given or bool(ASKS_FOR_HARDWARE.search(binding.questions))
        return is_unfit and not self._stores.may_change(name)

    def _is_for_the_node(self, binding: Binding) -> bool:
        """The script may have set a variable after the import, which a node would see before."""
        questions = binding.questions
        return bool(questions) and not any(repr(name) in questions for name in self._set_variables)

    def _may_be_rebound(self, place: Place) -> bool:
        owner = place[-2].rpartition(".")[2]
        return self._stores.may_rebind(place[-1]) or self._stores.may_rebind_any(owner)


def contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _is_class_at(place: Place, value: object) -> bool:
    if not isinstance(value, type):
        return False
    return (value.__module__, value.__qualname__) == (place[0], ".".join(place[1:]))


def _is_from_the_script(value: object) -> bool:
    script = vars(sys.modules["__main__"])
    return any(function.__globals__ is script for function in functions_in(value))
