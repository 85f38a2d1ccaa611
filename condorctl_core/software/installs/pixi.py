"""What a pixi project says about one of its environments: variables, tasks and locked packages."""

import json
import os
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml

from condorctl_core.errors import SoftwareError
from condorctl_core.software.installs.editable import on_node
from condorctl_core.software.registries.package import Package, reachable
from condorctl_core.software.texts.secret_variables import Cleaned, secrets_among, without_secrets


@dataclass(frozen=True)
class PixiEnvironment:
    manifest: Path
    name: str

    @classmethod
    def at(cls, prefix: Path) -> Self | None:
        mark = prefix / "conda-meta/pixi"
        facts = json.loads(mark.read_bytes()) if mark.is_file() else {}
        # Not the path in the mark, which a moved project has left behind.
        manifest = prefix.parent.parent.parent / Path(facts.get("manifest_path", "")).name
        manifest = manifest if manifest.is_file() else Path(facts.get("manifest_path", ""))
        return cls(manifest, facts["environment_name"]) if manifest.is_file() else None

    @cached_property
    def scripts(self) -> list[Path]:
        """Those that activation sources."""
        listed = (table.get("activation", {}).get("scripts", ()) for table in self._tables)
        names = dict.fromkeys(name for scripts in listed for name in scripts if name.endswith("sh"))
        return [self.manifest.parent / name for name in names]

    @property
    def sent_scripts(self) -> list[Path]:
        """Those that travel with each job's files."""
        return [script for script in self.scripts if script not in self._cleaned_scripts]

    @property
    def secrets(self) -> frozenset[str]:
        in_scripts = (script.secrets for script in self._cleaned_scripts.values())
        return secrets_among(self._variables).union(*in_scripts)

    def activation(self, with_secrets: bool) -> str:
        lines = [
            f"export PIXI_PROJECT_ROOT={on_node(self.manifest.parent)}",
            f"export PIXI_ENVIRONMENT_NAME={shlex.quote(self.name)}",
        ]
        for script in self.scripts:
            if cleaned := self._cleaned_scripts.get(script):
                text = shlex.quote(os.fsdecode(cleaned.text))
                lines.append(f"_script() {{ eval {text}; }}; _script")
            else:
                lines.append(f". {on_node(script)}")
        left_out = frozenset() if with_secrets else self.secrets
        for table in self._tables:
            variables = table.get("activation", {}).get("env", {})
            lines += _exports({name: variables[name] for name in variables if name not in left_out})
        return "\n".join(lines)

    @cached_property
    def _variables(self) -> dict[str, str]:
        listed = (table.get("activation", {}).get("env", {}) for table in self._tables)
        return {name: str(value) for variables in listed for name, value in variables.items()}

    @cached_property
    def _cleaned_scripts(self) -> dict[Path, Cleaned]:
        """Those that have secrets."""
        texts = {script: script.read_bytes() for script in self.scripts if script.is_file()}
        cleaned = {script: without_secrets(text) for script, text in texts.items()}
        return {script: one for script, one in cleaned.items() if one.text != texts[script]}

    def task(self, name: str) -> str | None:
        """As bash that runs it after those that it depends on, and hands on "$@"."""
        if name not in self._tasks:
            return None
        *earlier, last = map(self._command, reachable([name], self._dependencies))
        return "".join(f"({command}) &&\n" for command in earlier) + f'({last} "$@")'

    def locked(self, subdir: str) -> dict[str, Package]:
        """Empty if the lock file does not cover that platform."""
        file = self.manifest.with_name("pixi.lock")
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        try:
            lock = yaml.load(file.read_bytes(), loader)
            by_url = {one.get("conda") or one.get("url"): one for one in lock["packages"]}
            listed = lock["environments"][self.name]["packages"][subdir]
            found = [(one["conda"], by_url[one["conda"]]) for one in listed if "conda" in one]
        except (OSError, yaml.YAMLError, LookupError, TypeError):
            return {}
        packages = (
            Package(url, facts.get("sha256", ""), tuple(facts.get("depends", ())))
            for url, facts in found
            if "://" in url
        )
        return {package.name: package for package in packages}

    @cached_property
    def _tables(self) -> list[dict[str, Any]]:
        """Its features, each followed by its parts for Linux. Later ones win."""
        try:
            document = tomllib.loads(self.manifest.read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise SoftwareError(f"{self.manifest} cannot be read: {error}. Correct it.") from error
        top = document.get("tool", {}).get("pixi", document)
        environment = top.get("environments", {}).get(self.name, [])
        environment = {"features": environment} if isinstance(environment, list) else environment
        features = [
            top.get("feature", {}).get(name, {}) for name in environment.get("features", ())
        ]
        if not environment.get("no-default-feature"):
            features.append(top)
        return [
            table
            for feature in reversed(features)
            for table in (
                feature,
                *map(feature.get("target", {}).get, ("unix", "linux", "linux-64")),
            )
            if table
        ]

    @cached_property
    def _tasks(self) -> dict[str, dict[str, Any]]:
        found = (item for table in self._tables for item in table.get("tasks", {}).items())
        return {name: _as_table(task) for name, task in found}

    def _dependencies(self, name: str) -> Iterator[str]:
        listed = self._tasks.get(name, {}).get("depends-on", ())
        for one in [listed] if isinstance(listed, str) else listed:
            yield one if isinstance(one, str) else one["task"]

    def _command(self, name: str) -> str:
        task = self._tasks.get(name, {})
        command = task.get("cmd", "true")
        if not task or task.get("args") or "{{" in str(command):
            raise SoftwareError(
                f"The pixi task {name} has a template or belongs to another environment, and a "
                "node has no pixi. Write its command after `pixi run`."
            )
        if isinstance(command, list):
            command = " ".join(f'"{word}"' if " " in word else word for word in command)
        enter = f"cd {on_node(self.manifest.parent / task.get('cwd', ''))}"
        return " && ".join([enter, *_exports(task.get("env", {})), command.strip()])


def _as_table(task: Any) -> dict[str, Any]:
    if isinstance(task, list) and task and isinstance(task[0], dict):
        return {"depends-on": task}
    return task if isinstance(task, dict) else {"cmd": task}


def _exports(variables: dict[str, str]) -> list[str]:
    # pixi lets the shell expand these.
    return [f'export {shlex.quote(name)}="{value}"' for name, value in variables.items()]
