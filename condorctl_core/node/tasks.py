"""One task, from its inputs to its result."""

import os
import time

from condorctl_core.node import (
    disk,
    files,
    home,
    inputs,
    misplaced,
    namespace,
    programs,
    setting_up,
    stand_ins,
)
from condorctl_core.node.manifest import Outlined, Placement
from condorctl_core.node.outputs import Outputs
from condorctl_core.node.peeking import Peephole
from condorctl_core.node.stages import Stages
from condorctl_core.node.state import Work
from condorctl_core.node.watching import CannotWatchError, Watch


class CheckpointExit(Exception):  # noqa: N818 - it is no error
    """The job ends with the checkpoint code, and HTCondor starts it again, here or elsewhere."""

    def __init__(self, code: int) -> None:
        self.code = code


def run(work: Work, earlier: Work | None = None) -> int:
    """Gives the exit code for the job. The tree of an `earlier` task is used up."""
    result = work.result
    try:
        begin(work)
        code = _attempt(work, earlier)
        if work.is_stopped or not work.has_succeeded:
            from condorctl_core.node import transcripts

            transcripts.write(work)
        disk.check()
        if work.is_stopped:
            result.add("stopped")
        result.add("exit", work.status, f"{time.time():.6f}")
        result.save()
    except disk.UnwritableError:
        result.drop()
        raise
    return code


def begin(work: Work) -> None:
    work.result.add("start", f"{time.time():.6f}", work.root)
    work.result.add("host", os.uname().nodename)
    work.result.save()


def _attempt(work: Work, earlier: Work | None) -> int:
    if work.sandbox.damaged:
        for digest in work.sandbox.damaged:
            work.result.add("damaged", digest)
        work.has_fault = True
        return 1
    fault = "could not unpack the inputs"
    try:
        outlined = lay_out(work, earlier)
        misplaced.check_before(work)
        if work.task.view and work.task.view.laptop_tops and not work.is_misplaced:
            from condorctl_core.node import unforeseen

            unforeseen.check(work)
        watch = Watch(work, outlined) if work.task.view else None
        if not (work.is_misplaced or work.is_misled) and equip(work):
            fault = "could not be run"
            work.sandbox.first_command_began = work.sandbox.first_command_began or time.monotonic()
            Stages(work, watch, Peephole()).run()
        fault = "could not pack the outputs"
        return _finish(work, watch)
    except CannotWatchError as error:
        work.result.add("fault", error)
    except OSError as error:
        disk.raise_if_full(error)
        disk.check_closely()
        work.say(str(error))
        work.result.add("fault", fault)
    work.status = work.status or 1
    work.has_fault = True
    return work.status


def lay_out(work: Work, earlier: Work | None = None) -> list[Outlined]:
    """Gives what it has taken from the outlines."""
    task, (placements, outlined) = work.task, survey(work)
    may_resume = task.checkpoint_code or task.checkpoint_paths or _may_have_leftovers()
    if os.path.exists(ready := f"{work.private}/ready"):
        if may_resume:
            from condorctl_core.node import checkpoints

            checkpoints.go_on(work)
        namespace.enter(work)
        return outlined
    os.makedirs(f"{work.private}/home", exist_ok=True)
    folders = {*inputs.folders_of(placements), *task.folders, ".tmp"}
    if earlier:
        from condorctl_core.node import recycling

        work.taken_over = recycling.take_over(work, earlier, outlined, folders)
    inputs.make_folders(work.folder, folders)
    inputs.place(work.folder, placements, work.sandbox.tools, work.root)
    stand_ins.lay_out(work, (entry for entry in outlined if entry.path not in work.taken_over))
    namespace.make_stubs(work)
    stand_ins.date_folders(work, outlined)
    for command in (command for stage in task.stages for command in stage):
        files.write(setting_up.script_file(work, command), work.with_root(command.script))
    programs.lay_out(work)
    if may_resume:
        from condorctl_core.node import checkpoints

        if checkpoints.restore(work) and work.has_laptop_paths:
            misplaced.mend_checkpoint(work)
        # That may have replaced some.
        work.taken_over = {}
    # Only after a checkpoint, or in `shell --here`, does a runner find the tree again.
    if task.checkpoint_code or os.path.exists("visit"):
        files.write(ready)
    namespace.enter(work, earlier)
    return outlined


def survey(work: Work) -> tuple[list[Placement], list[Outlined]]:
    """Works out what the tree is to hold, and where commands are to see it."""
    placements = inputs.note_inputs(work)
    outlined = _choose_stand_ins(work, placements)
    if work.has_laptop_paths:
        outlined = home.without_settings(work, outlined)
        home.add_to(work, placements, outlined)
        namespace.choose_root(work, placements, outlined)
    return placements, outlined


def _may_have_leftovers() -> bool:
    return os.path.exists("checkpoints") or os.path.exists("made/leftovers.tar")


def _choose_stand_ins(work: Work, placements: list[Placement]) -> list[Outlined]:
    if not work.task.view:
        return []
    if not work.task.view.lineages:
        return stand_ins.choose(work, (), ())
    from condorctl_core.node import lineage

    inherited, deleted = lineage.outline(work)
    placements[:] = lineage.with_modes(placements, inherited)
    return stand_ins.choose(work, inherited, deleted)


def equip(work: Work) -> bool:
    if not work.task.software:
        return True
    from condorctl_core.node import software

    return software.install(work)


def _finish(work: Work, watch: Watch | None) -> int:
    task = work.task
    if watch:
        watch.finish()
    programs.Calls(work).finish()
    if work.is_misled and work.status in (0, task.checkpoint_code):
        work.status = 2 if task.checkpoint_code == 1 else 1
    misplaced.check_guesses(work)
    if (task.checkpoint_code or task.checkpoint_paths) and not work.is_misplaced:
        from condorctl_core.node import checkpoints

        if checkpoints.finish(work):
            raise CheckpointExit(work.status)
    outputs = Outputs(work)
    outputs.hand_back(watch.renewed if watch else [], watch.rewritten if watch else [])
    misplaced.check_outputs(work)
    if watch:
        outputs.send_undeclared(watch.added_from)
    if task.offers is None:
        return work.status
    from condorctl_core.node import offers

    return offers.make(work, outputs)
