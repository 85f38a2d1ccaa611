"""Gives a job the variables of the user's shell that it names or that are known to change results,
the time zone and the locale.
"""

import os
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from condorctl_core.laptop import slashed
from condorctl_core.model.config import Config
from condorctl_core.model.task import Command, LaptopFile, Software
from condorctl_core.project.shell_variables import (
    FromShell,
    assigned_in,
    choose,
    names_in,
    names_in_file,
)
from condorctl_core.project.texts import environment, mentions
from condorctl_core.project.texts.environment import Variables
from condorctl_core.project.texts.search import Search
from condorctl_core.project.tree import Tree
from condorctl_core.software.locales import LOCALE_VARIABLES, laptop_locale
from condorctl_core.software.texts.credentials import is_secret_variable
from condorctl_core.software.texts.secret_variables import secrets_of
from condorctl_core.software.time_zone import zone_for

# Only installed programs name these. Editors set others, such as PYTHONIOENCODING, by themselves,
# and a run from a terminal would then not pick up the jobs of a run from an editor.
_CHANGE_RESULTS = """
    PYTHONHASHSEED PYTHONOPTIMIZE PYTHONINTMAXSTRDIGITS PERL_HASH_SEED PERL_PERTURB_KEYS
    R_DEFAULT_PACKAGES R_DEFAULT_SAVE_VERSION R_DEFAULT_SERIALIZE_VERSION R_CONFIG_ACTIVE
    JAX_ENABLE_X64 JAX_DEFAULT_MATMUL_PRECISION JAX_DEFAULT_PRNG_IMPL JAX_THREEFRY_PARTITIONABLE
    TF_DETERMINISTIC_OPS TF_CUDNN_DETERMINISTIC TF_ENABLE_ONEDNN_OPTS TF_USE_LEGACY_KERAS
    KERAS_BACKEND CUBLAS_WORKSPACE_CONFIG NVIDIA_TF32_OVERRIDE TORCH_ALLOW_TF32_CUBLAS_OVERRIDE
    MKL_CBWR NPY_PROMOTION_STATE PANDAS_COPY_ON_WRITE PANDAS_FUTURE_INFER_STRING
    GSL_RNG_SEED GSL_RNG_TYPE SOURCE_DATE_EPOCH FORCE_SOURCE_DATE POSIXLY_CORRECT
""".split()  # noqa: SIM905
# The others need a screen, and a node takes agg by itself.
_BACKENDS_FOR_FILES = "cairo", "pdf", "pgf", "ps", "svg"


def send_named_paths(search: Search, names: Set[str], given: Set[str]) -> bool:
    """A variable's value counts as a part of the command. Gives whether it has named more.

    `names` are those in the command's own text, and `given` those that it gets in any case.
    """
    project = search.tree.project
    before = len(search.found.mentioned), len(search.tree.inputs)
    for value in _named(search, names, given).values.values():
        could_be_a_path = "/" in value or os.path.exists(slashed.join(project.cwd, value))
        if value and len(value) < mentions.LONGEST_NAME and could_be_a_path:
            search.named(value, mentions.by_its_looks(value), may_be_prefix=True)
    return before != (len(search.found.mentioned), len(search.tree.inputs))


def names_in_inputs(tree: Tree) -> frozenset[str]:
    """Any script among them may be run under a computed name."""
    files = (source.path for source in tree.inputs.values() if isinstance(source, LaptopFile))
    return frozenset[str]().union(*(names_in_file(slashed.of(file)) for file in files))


def add_variables(
    command: Command, search: Search, names: Set[str], has_image: bool
) -> tuple[Command, Sequence[str]]:
    """Once the tree is complete. Also gives the secrets that the command does without."""
    config = search.tree.project.config
    given = {*command.environment, *command.inherited}
    named = _named(search, names | _read_by_programs(), given, secrets_of(command.software))
    command = _with_zone(_with(command, environment.on_node(named.values, search.tree)), config)
    # An image that the user has chosen has only its own locales, on the laptop too.
    return command if has_image else _with_locale(command, config), named.secrets


def withhold_unnamed(
    command: Command, search: Search, names: Set[str], loaded: Mapping[str, str]
) -> Command:
    """Of the secrets that were `loaded`, as from a .env file, a job gets only those it names."""
    secrets = {name: value for name, value in loaded.items() if is_secret_variable(name, value)}
    if not secrets:
        return command
    named = choose(_names_in_texts(search, names), secrets).secrets
    return replace(command, withheld=frozenset(secrets).difference(named))


def _read_by_programs() -> set[str]:
    names = {name for name in _CHANGE_RESULTS if name in os.environ}
    if os.environ.get("MPLBACKEND", "").lower() in _BACKENDS_FOR_FILES:
        names.add("MPLBACKEND")
    return names


def _with(command: Command, values: Variables, software: Software | None = None) -> Command:
    """`software` comes first, since the rule's own may set these variables again."""
    new = {name: value for name, value in values.items() if name not in command.inherited}
    if not (new or software):
        return command
    return replace(
        command,
        inherited={**command.inherited, **new},
        from_shell=(*command.from_shell, *new),
        software=(software, *command.software) if software else command.software,
    )


def _with_zone(command: Command, config: Config) -> Command:
    chosen = {**config.environment, **command.inherited, **command.environment}.get("TZ")
    if isinstance(chosen, str):
        return _with(command, {}, zone_for(chosen)[1])
    if "TZ" in _set_by_the_config(config):
        return command
    value, zone_file = zone_for(os.environ.get("TZ"))
    return _with(command, {"TZ": value}, zone_file)


def _with_locale(command: Command, config: Config) -> Command:
    if LOCALE_VARIABLES & _set_by_the_config(config):
        return command
    values, locale = laptop_locale()
    if locale is None:
        return _with(command, values)
    # It sets them itself, once their files are in place.
    names = sorted(values.keys() - command.inherited.keys())
    return replace(_with(command, {}, locale), from_shell=(*command.from_shell, *names))


def _named(
    search: Search, in_command: Set[str], given: Set[str], secrets: Set[str] = frozenset()
) -> FromShell:
    """`secrets` are those of its software, which the shell has only if that is active."""
    config = search.tree.project.config
    names = _names_in_texts(search, in_command) - given - _set_by_the_config(config) - {"TZ"}
    chosen = choose(names - secrets) if names else FromShell()
    chosen.secrets = sorted({*chosen.secrets, *names & secrets})
    return chosen


def _names_in_texts(search: Search, in_command: Set[str]) -> frozenset[str]:
    names = frozenset(in_command).union(*map(names_in_file, search.found.code))
    # As in `os.environ[params.variable]`, or `expandvars(params.path)`.
    params = {one.text for one in search.found.params}
    return names.union(params, *(names_in(text) for text in params if "$" in text))


def _set_by_the_config(config: Config) -> set[str]:
    """What the user has said of the pool wins over what happens to be set here."""
    return {*config.environment, *assigned_in(config.job_setup or "")}
