"""Gives a job the variables of the user's shell that it names, the time zone and the locale."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from condorctl_core.model.task import Command, LaptopFile, Software
from condorctl_core.project.shell_variables import (
    FromShell,
    assigned_in,
    choose,
    names_in,
    names_in_file,
)
from condorctl_core.software.locales import LOCALE_VARIABLES, laptop_locale
from condorctl_core.software.time_zone import zone_for
from snakemake_executor_plugin_condorssh import mentions
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.paths import Tree
from snakemake_executor_plugin_condorssh.render import environment
from snakemake_executor_plugin_condorssh.render.action import Action, Setting
from snakemake_executor_plugin_condorssh.render.environment import Variables
from snakemake_executor_plugin_condorssh.software import Provision


def send_named_paths(setting: Setting, action: Action, given: Iterable[str]) -> bool:
    """A variable's value counts as a part of the command. Gives whether it has named more."""
    search = setting.search
    before = len(search.found.mentioned), len(setting.tree.inputs)
    for value in _named(setting, action, {*given, *setting.inherited}).values.values():
        if len(value) < mentions.LONGEST_NAME and _could_be_a_path(value):
            search.named(value, mentions.by_its_looks(value), may_be_prefix=True)
    return before != (len(search.found.mentioned), len(setting.tree.inputs))


def add_variables(
    commands: dict[Job, Command], texts: Mapping[Job, tuple[Setting, Action, Provision]], tree: Tree
) -> list[str]:
    """Once the tree is complete. Gives the names of the secrets that the commands do without."""
    # Any script among the inputs may be run under a computed name.
    files = (str(one.path) for one in tree.inputs.values() if isinstance(one, LaptopFile))
    in_inputs = frozenset[str]().union(*map(names_in_file, files))
    secrets = []
    for member, (setting, action, provision) in texts.items():
        command = commands[member]
        named = _named(setting, action, {*command.environment, *command.inherited}, in_inputs)
        command = _with(command, environment.on_node(named.values, tree))
        command = _with_zone(command, setting)
        # A rule's own image has only its own locales, on the laptop too.
        commands[member] = command if provision.deployment.image else _with_locale(command, setting)
        secrets += named.secrets
    return sorted(set(secrets))


def _with(command: Command, values: Variables, software: Software | None = None) -> Command:
    """`software` comes first, since the rule's own may set these variables again."""
    new = {name: value for name, value in values.items() if name not in command.inherited}
    return replace(
        command,
        inherited={**command.inherited, **new},
        from_shell=(*command.from_shell, *new),
        software=(software, *command.software) if software else command.software,
    )


def _with_zone(command: Command, setting: Setting) -> Command:
    config = setting.tree.project.config
    chosen = {**config.environment, **command.inherited, **command.environment}.get("TZ")
    if isinstance(chosen, str):
        return _with(command, {}, zone_for(chosen)[1])
    if "TZ" in _set_by_the_config(setting):
        return command
    value, zone_file = zone_for(os.environ.get("TZ"))
    return _with(command, {"TZ": value}, zone_file)


def _with_locale(command: Command, setting: Setting) -> Command:
    if LOCALE_VARIABLES & _set_by_the_config(setting):
        return command
    values, locale = laptop_locale()
    if locale is None:
        return _with(command, values)
    # It sets them itself, once their files are in place.
    names = sorted(values.keys() - command.inherited.keys())
    return replace(_with(command, {}, locale), from_shell=(*command.from_shell, *names))


def _named(
    setting: Setting, action: Action, given: set[str], more: frozenset[str] = frozenset()
) -> FromShell:
    found, around = setting.search.found, f"{setting.shell.prefix} {setting.shell.suffix}"
    names = more.union(action.variables, names_in(around), *map(names_in_file, found.code))
    # As in `os.environ[params.variable]`, or `expandvars(params.path)`.
    params = {one.text for one in found.params}
    names = names.union(params, *(names_in(text) for text in params if "$" in text))
    return choose(names - given - _set_by_the_config(setting) - {"TZ"})


def _set_by_the_config(setting: Setting) -> set[str]:
    """What the user has said of the pool wins over what happens to be set here."""
    config = setting.tree.project.config
    return {*config.environment, *assigned_in(config.job_setup or "")}


def _could_be_a_path(value: str) -> bool:
    return "/" in value or os.path.exists(value)
