"""One job's directive as a command, with what that command needs."""

import operator
import os
import re
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

from condorctl_core.model.snapshot import fingerprint
from condorctl_core.model.task import ROOT, Text
from condorctl_core.project.shell_variables import names_in
from condorctl_core.software.commands import Uses, in_script, in_shell
from condorctl_core.software.imports import python_code_in, scan_imports
from condorctl_core.software.laptop import is_basic, may_run_scripts
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.internals.calls import ShellSettings
from snakemake_executor_plugin_condorssh.mentions import Use
from snakemake_executor_plugin_condorssh.paths import Tree
from snakemake_executor_plugin_condorssh.render.environment import Variables
from snakemake_executor_plugin_condorssh.software import Need, PythonNeed
from snakemake_executor_plugin_condorssh.undeclared import Search

_STARTS_PYTHON = re.compile(r"""(?<![\w./-])python(3[.\d]*)?[ \t]+(-|<|["'$]|\S*(\.py\b|/))""")
_PYTHON = re.compile(r"\bpython")
_PYTHON_SHEBANG = re.compile(r"#!.*\bpython")


@dataclass(frozen=True)
class Action:
    """`uses_unknown` if it would see a value that Snakemake could not work out.

    `variables` are those that its own text may read.
    """

    command: str
    need: Need = field(default_factory=Need)
    uses_unknown: bool = False
    variables: frozenset[str] = frozenset()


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
        unknown_resources = reads_resources and internals.jobs.unknown_resources(self.job)
        return bool(unknown_resources) or internals.jobs.has_unknown_params(self.job)

    def python_modules(self, sources: list[str], folders: Iterable[str]) -> frozenset[str]:
        """Send the local modules that the sources import, and give the names of the others."""
        folders = [*folders, *self.search.project_folders("PYTHONPATH")]
        modules, files = scan_imports(sources, [Path(folder) for folder in folders])
        self.search.imported(sorted(map(str, files)), sources)
        for needed in map(Path, self.search.needed_python):
            # Any folder above it may be the one that the job has put on its path.
            above = [one for one in needed.parents if self.tree.project.contains(str(one))]
            source = needed.read_text(errors="replace")
            more, files = scan_imports([source], above or [needed.parent])
            modules |= more
            self.search.imported_by_a_guess(sorted(map(str, files)), source)
        if modules & {"matplotlib", "pylab", "seaborn"}:
            # Read from the working folder. Without it, plots would differ and nothing would fail.
            self.search.named("matplotlibrc", Use.SURE)
        return modules

    def in_scripts(self) -> Uses:
        """What the scripts use that are sent so far."""
        found = (in_script(path, text) for path, text in self._scripts().items())
        return reduce(operator.or_, found, Uses())

    def need_of_shell(self, text: str, is_code: bool = False) -> Need:
        """What a shell text needs, itself or through the scripts sent for it.

        One that `is_code` holds the strings of a `run:` body, which may start any of them.
        """
        scripts, uses = {}, in_shell(text)
        if is_code or may_run_scripts(uses):
            scripts, uses = self._scripts(), uses | self.in_scripts()
        sources = {
            path: source
            for path, source in scripts.items()
            if path.endswith(".py") or _PYTHON_SHEBANG.match(source)
        }
        texts = [text, *(source for path, source in scripts.items() if path not in sources)]
        starting = [text for text in texts if _STARTS_PYTHON.search(text)]
        is_sure = bool(starting) or any(map(_PYTHON_SHEBANG.match, sources.values()))
        # Such as pytest, `uv run` or an interpreter by its path.
        if not is_sure and all(is_basic(call[0]) for call in uses.calls):
            return Need(uses)
        texts = starting or texts
        code = [one for text in texts for one in python_code_in(text)]
        folders = dict.fromkeys([*map(os.path.dirname, sources), self.tree.project.cwd])
        with_here_documents = [text for text in texts if starting or _PYTHON.search(text)]
        modules = self.python_modules([*sources.values(), *code, *with_here_documents], folders)
        return Need(uses | Uses(modules=modules), PythonNeed.OF_PATH if is_sure else None)

    def _scripts(self) -> dict[str, str]:
        return {path: Path(path).read_text(errors="replace") for path in self.search.found.scripts}


def shell_action(setting: Setting) -> Action:
    typed = internals.calls.record_command(setting.job.rule, setting.arguments)
    command = typed.replace(f"{sys.executable} ", "python ")
    whole = f"{setting.shell.prefix} {command} {setting.shell.suffix}"
    setting.search.in_command(whole)
    need = setting.need_of_shell(whole)
    need = need if command == typed else replace(need, python=PythonNeed.SNAKEMAKES)
    uses_unknown = internals.jobs.UNKNOWN in command and setting.has_unknown(reads_resources=True)
    return Action(command, need, uses_unknown, names_in(command))


def repeated(setting: Setting, commands: list[str]) -> str:
    """For a benchmark whose command depends on the repeat, which only the runner counts."""
    cases = []
    for index, command in enumerate(commands):
        file = replace(setting, number=f"{setting.number}r{index}").add_generated(
            "sh", Text(command)
        )
        cases.append(f"{index}) exec {shlex.quote(setting.shell.executable)} {shlex.quote(file)};;")
    return f'case "$CONDORSSH_REPEAT" in {" ".join(cases)} esac'
