"""Find a pool's config file, read it, and explain what is wrong with it."""

import difflib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from condorctl_core.condor import submit_commands
from condorctl_core.errors import ConfigError, NoConfigError, TaskError
from condorctl_core.laptop.folders import user_config_file
from condorctl_core.model.config import Config
from condorctl_core.text import printable

MAX_CONFIG_BYTES = 256 * 1024
_MAX_VALUES = 20_000
_MAX_DEPTH = 8
_ATTRIBUTES = ("extra_submit_attributes", "gpu_submit_attributes")
_MERGED_WITH_PROFILE = (*_ATTRIBUTES, "submit_commands", "environment")
_OTHER_NAMES = {"user": "username", "hostname": "host", "identityfile": "key_file"}
# Profiles leave the login blank, and the lines below the others may all be remarks.
_MAY_BE_BLANK = ("host", "username", *_MERGED_WITH_PROFILE)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Blank:
    """The value of a key that has none."""

    line: int


def load_config(
    path: Path | str | None = None, *, host: str | None = None, folders: Sequence[Path] = ()
) -> Config:
    """Read `path`, or the first config file of the usual lookup.

    `folders` are searched instead of the current folder. `host` needs no file, and keeps the
    settings of one only if that file is named explicitly or is about the same host.
    """
    named = path or os.environ.get("CONDORCTL_CONFIG")
    if named:
        file = Path(named).expanduser().absolute()
        return make_config(_read(file) | ({"host": host} if host else {}), file)

    passed_over: list[str] = []
    for file in _candidates(folders or [Path.cwd()], passed_over):
        settings = _read(file)
        if host is None:
            return make_config(settings, file)
        if _filled(settings).get("host", host) == host:
            return make_config(settings | {"host": host}, file)
    if host:
        return make_config({"host": host})
    raise NoConfigError(
        f"No pool config was found in ./condorctl.yaml, ./config.yaml or {user_config_file()}. "
        + "".join(passed_over)
        + "Run `condorctl-core init` to write one, or set CONDORCTL_CONFIG to yours."
    )


def make_config(settings: Mapping[str, Any], file: Path | None = None) -> Config:
    """Validate settings on top of the profile that they name. Errors blame `file`."""
    origin = str(file) if file else "The pool's settings"
    _check_blanks(settings, origin)
    settings = _with_profile(_filled(settings), origin)
    if "@" in str(settings.get("host")) and isinstance(settings["host"], str):
        user, settings["host"] = settings["host"].rsplit("@", 1)
        settings.setdefault("username", user)
    try:
        config = Config.model_validate(settings, context={"folder": file.parent} if file else {})
        submit_commands.site_commands(config)
        submit_commands.user_commands(config.gpu_submit_attributes, {})
    except ValidationError as error:
        problems = (f"{origin}: {_explain(problem)}" for problem in error.errors()[:10])
        raise ConfigError(printable("\n".join(problems))) from None
    except TaskError as error:
        raise ConfigError(f"{origin}: {error}") from None
    return config


def profile_files() -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel carries the profiles inside the package; a checkout has them beside it.
    folder = (
        package / "profiles" if (package / "profiles").is_dir() else package.parent / "profiles"
    )
    files = sorted(folder.glob("*.yaml"))
    return {file.stem: file for file in files if not file.stem.endswith(".example")}


def _candidates(folders: Sequence[Path], passed_over: list[str]) -> Iterable[Path]:
    for folder in dict.fromkeys(folders):
        if (folder / "condorctl.yaml").is_file():
            yield folder / "condorctl.yaml"
        if _accept_or_pass_over(folder / "config.yaml", passed_over):
            yield folder / "config.yaml"
    if user_config_file().is_file():
        yield user_config_file()


def _accept_or_pass_over(file: Path, passed_over: list[str]) -> bool:
    """`config.yaml` is usually the workflow's own file, so it counts only if it is clearly ours."""
    if not file.is_file():
        return False
    try:
        settings = _filled(_read(file))
    except ConfigError as error:
        passed_over.append(f"Passed over {error} ")
        return False
    foreign = [key for key in settings if key not in Config.model_fields]
    if "host" not in settings and settings.get("transport") != "local":
        if settings and not foreign:
            passed_over.append(f"Passed over {file}: fill in its `host`. ")
        return False
    if foreign:
        passed_over.append(f"Passed over {file}: {_unknown_key(foreign[0])} ")
    return not foreign


def _filled(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not isinstance(value, _Blank)}


def _check_blanks(settings: Mapping[str, Any], origin: str) -> None:
    """A key of the config has a default to fall back on. One below it has none."""
    for key, value in settings.items():
        for name, blank in _blanks(key, value):
            problem = printable(f"{origin}, line {blank.line}: `{name}` has no value")
            if name != key:
                raise ConfigError(f'{problem}. Fill it in, delete it, or write "" for empty text.')
            if key not in _MAY_BE_BLANK:
                _log.warning("%s, so it is ignored. Fill it in, or delete it.", problem)


def _blanks(name: str, value: object) -> Iterator[tuple[str, _Blank]]:
    if isinstance(value, _Blank):
        yield name, value
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _blanks(f"{name}.{key}", child)


def _with_profile(settings: dict[str, Any], origin: str) -> dict[str, Any]:
    if "profile" not in settings:
        return settings
    profiles = profile_files()
    name = str(settings["profile"]).lower().removesuffix(".yaml")
    if name not in profiles:
        raise ConfigError(
            f"{origin}: `profile`: there is no profile {name!r}. Use one of {', '.join(profiles)}."
        )
    base = _filled(_read(profiles[name]))
    for key in _MERGED_WITH_PROFILE:
        if isinstance(settings.get(key), dict):
            settings[key] = base.get(key, {}) | settings[key]
    return base | settings


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise ValueError(f"it is larger than {MAX_CONFIG_BYTES // 1024} KB, so it is no config")
        return _Document().settings(yaml.compose(content, yaml.SafeLoader))
    except OSError as error:
        raise ConfigError(
            f"{file}: {error.strerror}. Correct the path, or run `condorctl-core init`."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = (
            "Replace the file's no-break spaces, which come from pasting, with plain ones."
            if "\N{NO-BREAK SPACE}".encode() in content
            else "Write `key: value`, indent with spaces, and quote values with special characters."
        )
        raise ConfigError(
            f"{file}, line {line}: {printable(error.problem or '')}. {advice}"
        ) from None
    except yaml.YAMLError:
        raise ConfigError(f"{file}: this is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{file}: values are nested too deeply. Flatten them.") from None
    except ValueError as error:
        raise ConfigError(f"{file}: {printable(str(error))}.") from None


class _Document:
    """Turns YAML nodes into settings.

    Scalars stay the text that was typed (`007`, `1.10` and `no` included), and the model gives
    them their type. Only ClassAd attributes take their type from YAML.
    """

    def __init__(self) -> None:
        self._values = 0

    def settings(self, root: yaml.Node | None) -> dict[str, Any]:
        if root is None:
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("expected lines such as `host: ap.example.org`")
        pairs = self._pairs(root, top_level=True).items()
        values = {key: self._value(node, key in _ATTRIBUTES) for key, node in pairs}
        return {key: value for key, value in values.items() if value not in (None, "")}

    def _pairs(self, mapping: yaml.MappingNode, top_level: bool = False) -> dict[str, yaml.Node]:
        pairs: dict[str, yaml.Node] = {}
        for key_node, node in mapping.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise ValueError(f"line {line} has no plain key. Write `key: value`")
            key = key_node.value.lower().replace("-", "_") if top_level else key_node.value
            # A line that a profile left blank may be given again.
            if key in pairs and pairs[key].value != "":
                raise ValueError(f"`{key}` is set again on line {line}. Keep one of the two")
            pairs[key] = node
        return pairs

    def _value(self, node: yaml.Node, typed: bool, depth: int = 0) -> Any:
        self._values += 1
        if depth > _MAX_DEPTH or self._values > _MAX_VALUES:
            raise RecursionError
        if isinstance(node, yaml.MappingNode):
            pairs = self._pairs(node).items()
            return {key: self._value(child, typed, depth + 1) for key, child in pairs}
        if isinstance(node, yaml.SequenceNode):
            return [self._value(child, typed, depth + 1) for child in node.value]
        if isinstance(node, yaml.ScalarNode) and not (node.value or node.style):
            return _Blank(node.start_mark.line + 1)
        kind = node.tag.rpartition(":")[2]
        if typed and kind in ("bool", "int", "float", "null"):
            return yaml.safe_load(node.value)
        return None if kind == "null" and depth == 0 and node.value != "~" else node.value


def _unknown_key(key: str) -> str:
    close = difflib.get_close_matches(_OTHER_NAMES.get(key, key), Config.model_fields, n=1)
    advice = f"Did you mean `{close[0]}`?" if close else "See docs/configuration.md for the keys."
    return f"`{printable(key)}` is not a config key. {advice}"


def _explain(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    if problem["type"] == "extra_forbidden":
        return _unknown_key(key)
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "dict_type":
        message = "write indented `name: value` lines below it"
    elif problem["type"] == "missing":
        message = "this key is missing. Add it"
    elif problem["type"] != "value_error":
        message = f"{str(problem['input'])[:60]!r} does not fit. {message}"
    return f"`{key}`: {message}." if key else f"{message}."
