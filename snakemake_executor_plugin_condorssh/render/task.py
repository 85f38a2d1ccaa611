"""A job or a group as a task."""

import glob
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from snakemake_interface_common.exceptions import WorkflowError

from condorctl_core.errors import TaskError
from condorctl_core.model.config import Config
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import (
    Checkpoint,
    Command,
    Folder,
    Output,
    Pipe,
    Request,
    Task,
    TaskOutput,
)
from condorctl_core.project.layout import is_device
from condorctl_core.project.ledger import Ledger
from condorctl_core.project.part import Part
from condorctl_core.project.texts.variables import add_variables, names_in_inputs, withhold_unnamed
from condorctl_core.project.tree import Tree
from condorctl_core.project.view.building import ViewBuilder
from condorctl_core.project.view.draft import Draft
from condorctl_core.project.view.views import Views
from condorctl_core.text import frozen
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.graph.expendable import is_expendable, is_used_only_by
from snakemake_executor_plugin_condorssh.graph.makers import WorkflowMakers
from snakemake_executor_plugin_condorssh.graph.project import project_of
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.outputs.pending import PendingJobs
from snakemake_executor_plugin_condorssh.outputs.spare_copies import InterruptedOutputs
from snakemake_executor_plugin_condorssh.outputs.updates import Updates, updated_files
from snakemake_executor_plugin_condorssh.render.command import make_setting, render_command
from snakemake_executor_plugin_condorssh.render.software import Provision, SoftwareChooser
from snakemake_executor_plugin_condorssh.render.values import refuse_unknown_values
from snakemake_executor_plugin_condorssh.rules import resources, variables
from snakemake_executor_plugin_condorssh.storage.pool_storage import PoolStorage

# Snakemake adds it on the laptop, so a folder that stayed on the pool has none.
_TIMESTAMP = "/.snakemake_timestamp"


@dataclass(kw_only=True)
class Rendering(Draft):
    """`members` are in the order of the task's commands. `expected` must exist afterwards.

    `expendable` has the member and the file for each such output, by its path in the task.
    """

    members: list[Job]
    expected: list[str]
    storage: PoolStorage
    updates: Updates
    makers: WorkflowMakers
    is_lineage_cut: bool
    provisions: dict[Job, Provision]
    expendable: dict[str, tuple[Job, str]]


@dataclass
class _Products:
    outputs: dict[str, Output] = field(default_factory=dict)
    transient: list[str] = field(default_factory=list)
    expected: list[str] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)
    expendable: dict[str, tuple[Job, str]] = field(default_factory=dict)


def members_of(job: Job, stages: int | None = None) -> list[Job]:
    """All, or those in the first stages of its task."""
    return [member for layer in _layers(job)[:stages] for member in layer]


def title(job: Job) -> str:
    return f"{job.rule.name} ({_label(job)})" if _label(job) else str(job.rule.name)


def identity(job: Job) -> tuple[str, str]:
    """The name and label of the job's task, by which a later run recognises it."""
    if not job.is_group():
        return str(job.rule.name), _label(job)
    members = members_of(job)
    # Snakemake names a group of pipes at random.
    rules = "+".join(dict.fromkeys(member.rule.name for member in members))
    return rules if _is_pipe_group(job) else str(job.groupid), title(members[-1])


class Renderer:
    def __init__(self, workflow: Workflow, config: Config, envvars: Mapping[str, str]) -> None:
        self._workflow = workflow
        self._envvars = envvars
        self.project = project_of(workflow, config)
        self.software = SoftwareChooser(workflow, config)
        self.storage = PoolStorage(workflow, config)
        ledger = Ledger(self.project.records)
        self.makers = WorkflowMakers(workflow, self.project, self.storage, ledger)
        loaded_files = internals.execution.loaded_files(workflow)
        self.views = Views(self.project, self.makers, ledger, loaded_files)
        self._dag_version: object = None
        self.updates = Updates(workflow, self.project)
        self.pending = PendingJobs(workflow)
        self.interrupted_outputs = InterruptedOutputs(
            workflow, self.project, self.storage, self.pending
        )
        # Of the jobs on the pool: the `replaced_paths`, and the members that no node has begun.
        self.outdated: set[str] = set()
        self.unstarted: set[Job] = set()

    def refresh(self) -> None:
        """Before jobs are rendered, once others may have ended."""
        workflow, makers = self._workflow, self.makers
        version = internals.dag.dag_version(workflow)
        if version != self._dag_version:
            # The jobs that a checkpoint adds see its results, but need not descend from it.
            self._dag_version = version
            makers.read_graph()
            self.views.sources.read()
        elif all(internals.dag.is_unfinished(workflow, job) for job in makers.local_jobs):
            return
        else:
            # A local job may change anything.
            self.views.sources.read_changes()
        makers.local_jobs = [job for job in internals.dag.unfinished_jobs(workflow) if job.is_local]

    def fetch_inputs(self, job: Job) -> None:
        """Get to the laptop what rendering the job needs from storage, as far as it exists."""
        internals.storage.fetch_existing_inputs(self._workflow, job)
        self.storage.fetch_what_is_read_here(job, members_of(job))

    def writes_in_place(self, job: Job) -> bool:
        """Whether a node writes some of the job's files where they stay."""
        return any(map(self._is_shared, (*job.output, *job.log)))

    def is_written_by_node(self, file: str) -> bool:
        """Where it stays: below `shared_paths`, or at a URL."""
        if is_device(self.project.plain(file)):
            return False
        return self._is_shared(file) or not internals.storage.is_on_laptop(file)

    def needs_clearing_first(self, job: Job) -> bool:
        """Whether its old outputs can neither be kept from it, nor be deleted by its node."""
        members = members_of(job)
        files = (file for member in members for file in self.replaced_files(member))
        return (
            not all(map(internals.storage.is_on_laptop, files))
            or self.storage.writes_into_an_input(members)
            # A node would delete them again at each restart.
            or (self.writes_in_place(job) and _saves_checkpoints(job))
        )

    def replaced_files(self, member: Job) -> list[str]:
        """Those that Snakemake deletes before it starts a job."""
        return [
            file
            for file in (*member.output, *member.log)
            if not internals.files.is_flagged(file, "update")
            if not is_device(self.project.plain(file))
        ]

    def replaced_paths(self, members: list[Job]) -> set[str]:
        """With the links in their folders resolved."""
        files = (file for member in members for file in self.replaced_files(member))
        parts = (os.path.split(self.project.plain(file).rstrip("/")) for file in files)
        return {os.path.join(self.views.real_path(folder), name) for folder, name in parts}

    def clear_outputs(self, members: list[Job], spares_shared: bool = False) -> None:
        started = (member for member in members if member not in self.unstarted)
        files = [file for member in started for file in self.replaced_files(member)]
        if spares_shared:
            files = [file for file in files if not self.is_written_by_node(file)]
        self.storage.remove(files)
        internals.files.remove(self._workflow, files)

    def prepare_folders(self, members: list[Job]) -> None:
        for member in members:
            written = (*member.output, *member.log, *filter(None, [member.benchmark]))
            for file in filter(internals.storage.is_on_laptop, written):
                os.makedirs(os.path.dirname(file.rstrip("/")) or ".", exist_ok=True)

    def render(self, job: Job, grown: Request | None = None) -> Rendering:
        """As if its old outputs were gone."""
        members = members_of(job)
        tree = Tree(self.project, self.outdated, self.replaced_paths(members))
        products = self._products(job, members, tree)
        written = [file for member in members for file in (*member.output, *member.log)]
        self.makers.refuse_twins(written)
        for member in members:
            copies = internals.rules.shadow_depth(member.rule) == "copy-minimal"
            for file in _inputs(member, set(written)):
                if source := self.makers.expected(
                    self.project.absolute(file)
                ) or self.storage.source(file):
                    tree.add_source(file, source)
                else:
                    (tree.add_copy if copies else tree.add_input)(file)
        for file in updated_files(members):
            self._route_update(file, tree, products)

        declared = set(tree.inputs)
        name, label = identity(job)
        parts = list(map(_part, members))
        builder = ViewBuilder(self.views, parts, (name, label), tree, written)
        rendered, searches, images = {}, {}, set()
        learned = self.views.needs.of((name, label)).software
        for number, (member, part) in enumerate(zip(members, parts, strict=True)):
            search = searches[member] = builder.search_for(part)
            search.beside_inputs(filter(internals.storage.is_on_laptop, member.input))
            own_growth = None if job.is_group() else grown
            setting = make_setting(self._workflow, member, tree, search, number, own_growth)
            found = render_command(setting, self.software, self._envvars, learned)
            if found.action.uses_unknown:
                refuse_unknown_values(member, members, self.makers.is_deleted_temp)
            command = replace(found.command, written_in_place=self._written_in_place(member))
            rendered[member] = replace(found, command=_with_files(command, member, tree, products))
            if internals.rules.kind(member.rule) != "none":
                images.add(self.software.image(member, uses_python=bool(found.action.need.python)))
        if len(images) > 1:
            raise TaskError(
                "Its rules use different container images, and a job has only one. Give them the "
                "same image, or put them in different groups."
            )

        checkpoint = _checkpoint(job, tree, products)
        view, clues = builder.finish(checkpoint.paths if checkpoint else ())
        commands, secrets, in_inputs = {}, set[str](), names_in_inputs(tree)
        for member, found in rendered.items():
            has_image = bool(found.provision.deployment.image)
            search, named = searches[member], found.variables | in_inputs
            command = withhold_unnamed(found.command, search, named, variables.loaded_by_others())
            commands[member], withheld = add_variables(command, search, named, has_image)
            secrets.update(withheld)
        texts = [command.script for command in commands.values()]
        texts += (found.action.source for found in rendered.values())
        left_out = [name for part in parts for name in part.left_out]
        has_image = any(found.provision.deployment.image for found in rendered.values())
        view = self.views.tools.add_to(view, texts, list(searches.values()), left_out, has_image)
        may_be_retried = job.attempt <= job.restart_times
        view = replace(view, keeps_leftovers=may_be_retried and not checkpoint)
        timestamps = {path for path in declared if path.endswith(_TIMESTAMP)}
        task = Task(
            name=name,
            label=label,
            stages=tuple(tuple(commands[member] for member in layer) for layer in _layers(job)),
            inputs=tree.inputs,
            outputs=tuple(products.outputs.values()),
            transient=tuple(products.transient),
            incidental=frozen(builder.incidental(view) | timestamps),
            workdir=tree.workdir,
            image=next(iter(images), None),
            checkpoint=checkpoint,
            request=resources.to_request(_resources(job, members), job.priority),
            concurrent=frozen(self._concurrent(tree, declared, members) | timestamps),
            read_in_place=self._read_in_place(tree, written),
            view=view,
            is_retry=job.attempt > 1,
            halts_pack=not (may_be_retried or self._workflow.execution_settings.keep_going),
        )
        provisions = {member: found.provision for member, found in rendered.items()}
        return Rendering(
            task=task,
            parts=parts,
            views=self.views,
            clues=clues,
            secrets=sorted(secrets),
            software_with=partial(self.software.with_more, provisions),
            may_repeat=not (updated_files(members) and self.writes_in_place(job)),
            members=members,
            expected=products.expected,
            storage=self.storage,
            updates=self.updates,
            makers=self.makers,
            is_lineage_cut=builder.lineage.is_cut,
            provisions=provisions,
            expendable=products.expendable,
        )

    def render_again(self, job: Job, outcome: Outcome) -> Rendering:
        """For a second try. What the first has left is cleared away."""
        members = members_of(job)
        try:
            self.refresh()
            self.storage.note_outcome(members, outcome)
            self.clear_outputs(members)
            self.prepare_folders(members)
            return self.render(job)
        except WorkflowError as error:
            raise TaskError(str(error)) from error

    def expect_outputs(self, member: Job, task: Task) -> None:
        """Let later jobs take the member's outputs from its task, before they exist."""
        tree, paths = Tree(self.project), {output.path for output in task.outputs}
        for file in member.output:
            if (located := tree.locate_output(file)) and located[0] in paths:
                self.makers.expect(file, TaskOutput(task, located[0]))
        for file in filter(None, (*member.log, member.benchmark)):
            self.makers.withhold(file)

    def _is_shared(self, file: str) -> bool:
        name = self.project.plain(file)
        return os.path.isabs(name) and self.project.is_in_place(name)

    def _written_in_place(self, member: Job) -> tuple[str, ...]:
        if _saves_checkpoints(member):
            return ()
        paths = []
        for file in filter(self._is_shared, self.replaced_files(member)):
            path = self.project.plain(file).rstrip("/")
            paths.append(f"{path}/" if internals.files.is_flagged(file, "directory") else path)
        return tuple(paths)

    def _route_update(self, file: str, tree: Tree, products: _Products) -> None:
        """The result arrives beside the file. An update that is applied already is not sent."""
        if products.places.get(file) not in products.outputs:
            return
        for merge in self.updates.merges(file):
            path = tree.place(str(merge.path))
            output = products.outputs.get(path, Output(path, has_side_files=False))
            products.outputs[path] = replace(output, destination=merge.incoming)
            for swap in merge.edited.values():
                tree.substitute(swap.path, swap.old)

    def _concurrent(self, tree: Tree, declared: set[str], members: list[Job]) -> set[str]:
        """The inputs that are sent or not, depending on how far other jobs have got."""
        found, makers = set(), {}
        for path in tree.inputs.keys() - declared:
            maker = self.makers.maker(f"/{path}")
            if isinstance(tree.inputs[path], Folder):
                if maker or self.makers.holds_outputs(f"/{path}"):
                    found.add(path)
            elif maker:
                makers[path] = maker
        earlier = internals.dag.upstream_among(self._workflow, makers.values(), members)
        return found | {path for path, maker in makers.items() if maker not in earlier}

    def _read_in_place(self, tree: Tree, written: list[str]) -> frozenset[str]:
        """But for what changes because jobs run: the job's own files, and folders of results."""
        own = set(map(self.project.absolute, written))
        paths = set(map(os.path.normpath, tree.read_in_place)) - own
        paths = {path for path in paths if not tree.is_outdated(path)}
        return frozen(
            path for path in paths if not (self.makers.holds_outputs(path) or is_device(path))
        )

    def _products(self, job: Job, members: list[Job], tree: Tree) -> _Products:
        workflow, products = self._workflow, _Products()
        keeps_failed = workflow.execution_settings.keep_incomplete
        can_be_repeated = not self.writes_in_place(job)
        for member in members:
            has_side_files = internals.rules.shadow_depth(member.rule) is None
            logs, outputs = set(member.log), set(member.output)
            extra = resources.named_files(member, "htcondor_transfer_output_files")
            for file in filter(
                internals.storage.is_on_laptop, (*member.output, *member.log, *extra)
            ):
                if (located := tree.locate_output(file)) is None:
                    continue
                path, destination = located
                products.places[file] = path
                if internals.files.is_flagged(file, "pipe"):
                    tree.inputs[path] = Pipe()
                if job.is_group() and self._stays_on_node(member, file, members):
                    products.transient.append(path)
                    continue
                is_log = file in logs
                output = Output(path, destination, is_log or keeps_failed, has_side_files)
                is_temporary = internals.files.is_temporary(workflow, file)
                output = replace(output, is_temporary=is_temporary, is_data=not is_log)
                if not is_log and can_be_repeated and is_expendable(workflow, member, file):
                    output = replace(output, is_expendable=True)
                    products.expendable[path] = member, file
                if stored := self.storage.stored(file):
                    output = replace(output, destination=None, pool_path=stored.pool_path)
                products.outputs[path] = output
                if not is_log and file in outputs and not internals.files.is_flagged(file, "touch"):
                    products.expected.append(file)
        return products

    def _stays_on_node(self, member: Job, file: str, members: list[Job]) -> bool:
        if internals.files.is_flagged(file, "pipe", "service", "nodelocal"):
            return True
        return (
            internals.files.is_temporary(self._workflow, file)
            and not internals.dag.is_target(self._workflow, file)
            and is_used_only_by(members, self._workflow, member, file)
        )


def _part(job: Job) -> Part:
    return Part(
        name=job.rule.name,
        wildcards=dict(job.wildcards.items()),
        left_out=resources.named_files(job, "leave_out"),
        outputs=job.output,
        shadow=internals.rules.shadow_depth(job.rule),
        job=job,
    )


def _layers(job: Job) -> list[list[Job]]:
    return [sorted(layer, key=title) for layer in job.toposorted] if job.is_group() else [[job]]


def _label(job: Job) -> str:
    return ", ".join(f"{name}={value}" for name, value in job.wildcards.items())


def _is_pipe_group(job: Job) -> bool:
    return all(member.rule.group is None for member in job.jobs)


def _inputs(job: Job, written: set[str]) -> Iterator[str]:
    for file in filter(internals.storage.is_on_laptop, job.input):
        if file not in written or file in job.output:
            yield file
    yield from (file for file in job.output if internals.files.is_flagged(file, "update"))
    for resource in ("htcondor_transfer_input_files", "input"):
        for name in resources.named_files(job, resource):
            if not os.path.exists(name) and not os.path.isabs(name):
                raise TaskError(f"`{resource}` names {name!r}, which does not exist. Correct it.")
            yield name


def _with_files(command: Command, job: Job, tree: Tree, products: _Products) -> Command:
    places = products.places
    if stdin := job.resources.get("input"):
        command = replace(command, stdin=tree.add_input(str(stdin)))
    # Snakemake touches these on the laptop afterwards, too late for later jobs of a group or DAG.
    touched = [
        file for file in job.output if internals.files.is_flagged(file, "touch") and file in places
    ]
    services = {file for file in places if internals.files.is_flagged(file, "service")}
    return replace(
        command,
        touches=tuple(
            f"{places[file]}/" if internals.files.is_flagged(file, "directory") else places[file]
            for file in touched
        ),
        awaits=tuple(places[file] for file in job.input if file in services),
    )


def _saves_checkpoints(job: Job) -> bool:
    return any(name.startswith("checkpoint_") for name, _ in job.resources.items())


def _checkpoint(job: Job, tree: Tree, products: _Products) -> Checkpoint | None:
    exit_code = resources.checkpoint_exit_code(dict(job.resources.items()))
    names = [
        one for own in members_of(job) for one in resources.named_files(own, "checkpoint_files")
    ]
    if exit_code is None and not names:
        return None
    if job.is_group():
        raise TaskError("A group cannot save checkpoints. Take that rule out of the group.")
    # What a pattern matches here is of another run, and the job is not to see it.
    names += [match for name in names for match in sorted(glob.glob(name)) if match != name]
    named = [path for path, _ in filter(None, map(tree.locate_output, names))]
    if exit_code is None and not named:
        # They lie in a folder that the nodes share, where the next job finds them.
        return None
    logs = [products.places[file] for file in job.log if file in products.places]
    return Checkpoint(exit_code, (*named, *logs) if named else tuple(products.outputs))


def _resources(job: Job, members: list[Job]) -> dict[str, object]:
    given = {
        one: (
            resources.known(dict(one.resources.items())),
            internals.rules.guessed_resources(one.rule),
        )
        for one in members
    }
    own = resources.known(dict(job.resources.items()))
    # Snakemake's guess knows nothing of software, and is 50 GB for a rule without input.
    guessed = [member for member in members if "disk_mb" in given[member][1]]
    if guessed:
        for name in ("disk", "disk_mb", "disk_mib"):
            own.pop(name, None)
        sizes = [member.resources.get("disk_mb") for member in members if member not in guessed]
        if size := sum(size for size in sizes if isinstance(size, int)):
            own["disk_mb"] = size
    if job.is_group():
        return resources.of_group(own, [[given[one] for one in layer] for layer in _layers(job)])
    return resources.in_our_names(own, guessed=given[job][1])
