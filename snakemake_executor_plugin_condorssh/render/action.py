"""One job's directive as a command, with what that command needs."""

import shlex
import sys
from dataclasses import dataclass, field, replace
from typing import Any

from condorctl_core.model.snapshot import fingerprint
from condorctl_core.model.task import ROOT, Text
from condorctl_core.project.shell_variables import names_in
from condorctl_core.project.texts import following
from condorctl_core.project.texts.environment import Variables
from condorctl_core.project.texts.search import Search
from condorctl_core.project.tree import Tree
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.internals.calls import ShellSettings
from snakemake_executor_plugin_condorssh.render import params
from snakemake_executor_plugin_condorssh.render.software import Need, PythonNeed


@dataclass(frozen=True)
class Action:
    """`uses_unknown` if it would see a value that Snakemake could not work out.

    `variables` are those that its own text may read. `source` is its code, if no file has that.
    """

    command: str
    need: Need = field(default_factory=Need)
    uses_unknown: bool = False
    variables: frozenset[str] = frozenset()
    source: str = ""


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
    config: object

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

    def note_params_used_by(self, source: str) -> None:
        texts = self.search.found.params
        for param, use in zip(
            texts, params.uses_by(source, texts, self.job.wildcards), strict=True
        ):
            if use:
                self.search.in_param(param.text, use)
        self.search.reads_below(list(params.config_texts(source, self.config)))
        if "config" in source:
            self.search.found.settings += params.all_texts(self.config)

    def need_of_shell(self, text: str, is_code: bool = False) -> Need:
        uses, starts_python = following.need_of_shell(self.search, text, is_code)
        return Need(uses, PythonNeed.OF_PATH if starts_python else None)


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
