"""One job's directive as a command, with what that command needs."""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from condorctl_core.files.snapshot import fingerprint
from condorctl_core.software.imports import scan_imports
from condorctl_core.task import ROOT, Text
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, ShellSettings
from snakemake_executor_plugin_condorssh.paths import Tree
from snakemake_executor_plugin_condorssh.render.environment import Variables
from snakemake_executor_plugin_condorssh.software import PythonNeed
from snakemake_executor_plugin_condorssh.undeclared import Search

_STARTS_PYTHON = re.compile(r"""(?<![\w./-])python(3[.\d]*)?[ \t]+(-|<|["'$]|\S*(\.py\b|/))""")
_PYTHON_SHEBANG = re.compile(r"#!.*\bpython")
_RUN_MODULE = re.compile(r"\bpython[.\d]*(?: +-[A-Za-z]+)* +-m +([\w.]+)")
_INLINE_CODE = re.compile(
    r"""\bpython[.\d]*(?: +-[A-Za-z]+)* +-c +\\?\s*(["'])(.*?)\1""", re.DOTALL
)


@dataclass(frozen=True)
class Action:
    """`uses_unknown` if it would see a value that Snakemake could not work out."""

    command: str
    python: PythonNeed | None = None
    uses_unknown: bool = False


@dataclass(frozen=True)
class Setting:
    """Where one job is rendered. `arguments` are those of the rule's function, as the node will
    see them, and `number` tells the job's generated files from those of others in its task."""

    job: Job
    tree: Tree
    search: Search
    arguments: dict[str, Any]
    shell: ShellSettings
    number: str
    inherited: Variables

    def add_generated(self, name: str, text: Text) -> str:
        """Put a file where Snakemake puts its scripts. Gives its absolute path on the node."""
        path = f"{self.tree.workdir}/.snakemake/scripts/tmp{self.number}.{name}"
        self.tree.inputs[path] = text
        return f"{ROOT}/{path}"

    def resources_fingerprint(self) -> str:
        """For code that reads them. To other code they are only a request, which may change."""
        return fingerprint(dict(self.arguments["resources"].items()))

    def has_unknown(self, reads_resources: bool) -> bool:
        unknown_resources = reads_resources and internals.unknown_resources(self.job)
        return bool(unknown_resources) or internals.has_unknown_params(self.job)

    def python_modules(self, sources: Iterable[str], folders: Iterable[str]) -> frozenset[str]:
        """Send the local modules that the sources import, and give the names of the others."""
        folders = [*folders, *self.search.project_folders("PYTHONPATH")]
        modules, files = scan_imports(sources, [Path(folder) for folder in folders])
        for file in sorted(files):
            self.search.imported(str(file))
        for needed in map(Path, self.search.needed_python):
            # Any folder above it may be the one that the job has put on its path.
            above = [one for one in needed.parents if self.tree.project.contains(str(one))]
            source = needed.read_text(errors="replace")
            more, files = scan_imports([source], above or [needed.parent])
            modules |= more
            self.search.wishes += map(str, sorted(files))
        if modules & {"matplotlib", "pylab", "seaborn"}:
            # Read from the working folder. Without it, plots would differ and nothing would fail.
            self.search.named("matplotlibrc")
        return modules

    def python_in_shell(self, text: str) -> PythonNeed | None:
        """What a shell text needs of Python, itself or through the scripts sent for it."""
        scripts = {path: Path(path).read_text(errors="replace") for path in self.search.scripts}
        sources = {
            path: source
            for path, source in scripts.items()
            if path.endswith(".py") or _PYTHON_SHEBANG.match(source)
        }
        texts = [text, *(source for path, source in scripts.items() if path not in sources)]
        starting = [text for text in texts if _STARTS_PYTHON.search(text)]
        if not starting and not any(map(_PYTHON_SHEBANG.match, sources.values())):
            return None
        code = [f"import {module}" for text in starting for module in _RUN_MODULE.findall(text)]
        code += [inline for text in starting for _, inline in _INLINE_CODE.findall(text)]
        folders = dict.fromkeys([*map(os.path.dirname, sources), self.tree.project.cwd])
        return PythonNeed(self.python_modules([*sources.values(), *code, *starting], folders))


def shell_action(setting: Setting) -> Action:
    command = internals.record_command(setting.job.rule, setting.arguments)
    command = command.replace(f"{sys.executable} ", "python ")
    whole = f"{setting.shell.prefix} {command} {setting.shell.suffix}"
    setting.search.in_command(whole)
    uses_unknown = internals.UNKNOWN in command and setting.has_unknown(reads_resources=True)
    return Action(command, setting.python_in_shell(whole), uses_unknown)


def repeated(setting: Setting, commands: list[str]) -> str:
    """For a benchmark whose command depends on the repeat, which only the runner counts."""
    cases = []
    for index, command in enumerate(commands):
        file = replace(setting, number=f"{setting.number}r{index}").add_generated(
            "sh", Text(command)
        )
        cases.append(f"{index}) exec {shlex.quote(setting.shell.executable)} {shlex.quote(file)};;")
    return f'case "$CONDORSSH_REPEAT" in {" ".join(cases)} esac'
