"""Drives the real state machine and loop through a made-up pool, with faults, in a seeded order.

The workers are imitated. Whatever one of them is asked waits in a heap, and happens at any later
moment, so that every order of replies comes up. A run may crash between any two actions.

world.py         the pool's ordinary jobs, the journal and the faults
run.py           a run's loop and workers
attached.py      schedules in which runs follow their own jobs, and cancel tasks
detached.py      schedules in which runs hand a workflow to DAGMan, and others collect it
workflow.py      such a workflow, and which results are right
workflow_run.py  what Snakemake, the plugin and the workers do with it
dagman.py        what DAGMan and dag/node.sh do
access_point.py  what the real hand-over and the real watcher talk to
"""

from collections import Counter

from support.simulation.attached import AttachedWorld
from support.simulation.detached import DetachedWorld


def play(seeds, kind=AttachedWorld):
    """Gives how often each kind of fault was met."""
    seen = Counter()
    for seed in seeds:
        world = kind(seed)
        try:
            world.play()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        seen += world.seen
    return seen


def play_dags(seeds):
    return play(seeds, DetachedWorld)
