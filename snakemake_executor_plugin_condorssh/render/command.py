"""One job, alone or in a group, as a command."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from condorctl_core.errors import TaskError
from condorctl_core.model.task import TMPDIR, Command, Request
from condorctl_core.project.shell_variables import names_in
from condorctl_core.project.texts import environment
from condorctl_core.project.texts.search import Search
from condorctl_core.project.texts.variables import send_named_paths
from condorctl_core.project.tree import Tree
from condorctl_core.software.installs.editable import sources_of
from condorctl_core.software.laptop import full_path
from condorctl_core.software.texts.commands import Uses
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.render import params
from snakemake_executor_plugin_condorssh.render.action import (
    Action,
    Setting,
    repeated,
    shell_action,
)
from snakemake_executor_plugin_condorssh.render.run_block import run_action
from snakemake_executor_plugin_condorssh.render.scripts import script_action
from snakemake_executor_plugin_condorssh.render.sizes import sizeless_command
from snakemake_executor_plugin_condorssh.render.software import Provision, SoftwareChooser
from snakemake_executor_plugin_condorssh.render.values import node_resources, rewrite_value
from snakemake_executor_plugin_condorssh.rules import resources, variables

_ACTIONS: dict[str, Callable[[Setting], Action]] = {
    "shell": shell_action,
    "script": script_action,
    "wrapper": script_action,
    "notebook": script_action,
    "run": run_action,
    "none": lambda _: Action("true"),
}


@dataclass(frozen=True)
class RenderedCommand:
    """`action` is that of its first repeat, and `variables` are those that its own text names."""

    command: Command
    action: Action
    provision: Provision
    variables: frozenset[str]


def make_setting(
    workflow: Workflow, job: Job, tree: Tree, search: Search, number: int, grown: Request | None
) -> Setting:
    inherited = environment.inherited(variables.set_by_snakefile())
    texts = {name: value for name, value in inherited.items() if isinstance(value, str)}
    search.in_variables(texts, environment.search_folders(inherited))
    arguments = internals.calls.rule_arguments(workflow, job, node_resources(job, tree, grown))
    search.in_params(params.texts_in(arguments["params"]))
    for name in ("input", "output", "log", "params"):
        arguments[name] = rewrite_value(tree, arguments[name])

    shell = internals.calls.shell_settings(job.resources)
    if not tree.project.config.is_shared(shell.executable):
        shell = replace(shell, executable=os.path.basename(shell.executable))
    return Setting(job, tree, search, arguments, shell, str(number), inherited, workflow.config)


def render_command(
    setting: Setting, chooser: SoftwareChooser, envvars: Mapping[str, str], learned: Uses
) -> RenderedCommand:
    """`learned` is what earlier jobs have lacked."""
    job, shell = setting.job, setting.shell
    kind = internals.rules.kind(job.rule)
    if kind not in _ACTIONS:
        raise TaskError(f"`{kind}:` cannot run on the pool. Add `localrule: True` to the rule.")

    repeats = internals.jobs.benchmark_repeats(job)
    actions = _actions(setting, kind, repeats)
    # A variable may name a script, which needs software and names further variables.
    given = {*envvars, *setting.inherited}
    while send_named_paths(setting.search, _variables_named(setting, actions[0]), given):
        actions = _actions(setting, kind, repeats)
    whole = (f"{shell.prefix} {action.command} {shell.suffix}".strip() for action in actions)
    provision = chooser.provide(job, actions[0].need, learned)
    for spelling, target in provision.choice.links.items():
        setting.tree.add_link(spelling, full_path(spelling), target)
    scripts = [provision.around(setting.tree.rewrite(text)) for text in whole]
    is_uniform = len(set(scripts)) == 1
    if sizeless := sizeless_command(setting):
        sizeless = setting.tree.rewrite(f"{shell.prefix} {sizeless} {shell.suffix}")

    inherited = environment.on_node(setting.inherited, setting.tree)
    own = {name: setting.tree.rewrite(value) for name, value in envvars.items()}
    own |= resources.environment(job.resources) | provision.environment
    if (tmpdir := setting.arguments["resources"].tmpdir) != TMPDIR:
        own |= dict.fromkeys(environment.TMPDIR_VARIABLES, tmpdir)
    command = Command(
        script=scripts[0] if is_uniform else repeated(setting, scripts),
        shell=shell.executable if is_uniform else "bash",
        environment=own,
        software=tuple(provision.software),
        threads=job.threads,
        is_service=internals.jobs.is_service(job),
        benchmark_repeats=repeats,
        inherited={name: value for name, value in inherited.items() if name not in own},
        sizeless_script=provision.around(sizeless) if sizeless and is_uniform else None,
    )
    setting.search.imported(list(map(str, sources_of(provision.software))))
    named = _variables_named(setting, actions[0])
    return RenderedCommand(command, actions[0], provision, named)


def _variables_named(setting: Setting, action: Action) -> frozenset[str]:
    return action.variables | names_in(f"{setting.shell.prefix} {setting.shell.suffix}")


def _actions(setting: Setting, kind: str, repeats: int) -> list[Action]:
    if not repeats:
        return [_ACTIONS[kind](setting)]
    return [_ACTIONS[kind](_for_repeat(setting, index)) for index in range(repeats)]


def _for_repeat(setting: Setting, index: int) -> Setting:
    arguments = setting.arguments | {"bench_iteration": index}
    return replace(setting, arguments=arguments, number=f"{setting.number}i{index}")
