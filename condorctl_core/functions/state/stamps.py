"""Values that differ in each run, such as a timestamp in a module.

They travel like any other. But they never change a call's random numbers, and only a call that
may use one is another call in the next run.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from condorctl_core.functions.state.module_texts import assignments_in
from condorctl_core.functions.state.user_modules import UserModule, script_texts

# With these, code can get at a value without naming it.
_FIND_ANY = {
    *("getattr", "vars", "globals", "__dict__", "eval", "exec", "getmembers", "__subclasses__"),
    *("import_module", "__import__", "instantiate", "locate", "attrgetter"),
}


def stamp_names(modules: list[UserModule]) -> frozenset[str]:
    """It errs on the side of a stamp. A function that logs the time makes one of its result."""
    bindings = [entry for module in modules for entry in module.scope.names.items()]
    for text in *script_texts(), *(module.text for module in modules):
        bindings += assignments_in(text)
    users = defaultdict[str, set[str]](set)
    for name, binding in bindings:
        for word in binding.words:
            users[word].add(name)
    return _reached((name for name, binding in bindings if binding.asks_the_clock), users)


def used_names(names: Iterable[str], modules: list[UserModule]) -> frozenset[str] | None:
    """By code that begins with these `names`. None stands for all."""
    words, first = defaultdict[str, set[str]](set), {*names, "__getattr__"}
    for module in modules:
        for name, binding in module.scope.names.items():
            words[name] |= binding.words
        if module.scope.registries:
            first |= module.scope.names.keys()
    found = _reached(first, words)
    return None if found & _FIND_ANY else found


def _reached(first: Iterable[str], following: Mapping[str, set[str]]) -> frozenset[str]:
    found, waiting = set(), list(first)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += following.get(name, ())
    return frozenset(found)
