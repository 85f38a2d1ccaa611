"""What `clean` deletes of the calls that the laptop keeps, and what a call is known by."""

import os
import pickle
import warnings

import pytest

from condorctl_core.functions import cleaning, identity, saved
from condorctl_core.functions.on_node.pickling import Paths
from condorctl_core.functions.saved import Arrival, Plan, SavedCalls
from condorctl_core.laptop.journal import Journal
from condorctl_core.laptop.liveness import SignOfLife
from condorctl_core.model.records import JobRecord, RunRecord, TaskRecord
from condorctl_core.quiet import no_warnings


def leave(name, has_arrived=False, is_fetched=False, run="ended"):
    calls = SavedCalls("/work", name)
    calls.begin(run, {"submitted": 0, "keywords": {"env": [f"TOKEN=secret-{name}"]}})
    plan = Plan("0", {"calls": [["a", [f"argument-{name}"]]]}, [], {}, {})
    batch = calls.add(plan, {}, run, lambda _: False)
    calls.note_places([("0", batch, 0)])
    calls.keep([batch])
    if has_arrived:
        batch.note_arrival(Arrival(None, "", "", [], {}, [], []))
    if is_fetched:
        calls.note_fetched(batch, [0])


@pytest.mark.parametrize("dry_run", [False, True])
def test_clean_keeps_only_the_calls_that_someone_can_still_ask_for(dry_run):
    sign = SignOfLife("live")
    leave("unfetched", has_arrived=True)
    leave("fetched", has_arrived=True, is_fetched=True)
    leave("queued")
    leave("removed")
    leave("running", run="live")
    with Journal() as journal:
        run = RunRecord("ended", "workflow", "pool", "", f"{saved.PROJECT}/work", "goal", 0)
        job = JobRecord("job", run="ended", owner="ended")
        journal.save([run, job, TaskRecord("job", 0, "key", "queued", "0")])
        heap, [words] = cleaning.clean(journal, journal.runs(), dry_run)
    sign.end()
    left = "".join(file.read_text() for file in saved.top_folder().rglob("*") if file.is_file())
    for name in "unfetched", "fetched", "queued", "removed", "running":
        is_kept = dry_run or name not in ("fetched", "removed")
        assert (f"secret-{name}" in left) == (f"argument-{name}" in left) == is_kept, name
    assert heap.count == 4 and "1 result" in words and "load('unfetched')` in /work" in words


def test_what_scikit_learn_adds_to_a_fit_does_not_change_its_identity(tmp_path):
    context = type("CallbackContext", (), {"__module__": "sklearn.callback._callback_context"})

    def known_as(number):
        value = context()
        value.task_id, value.root_uuid = number, os.urandom(16)
        packer = identity.IdentifyingPacker(tmp_path)
        return identity.of(packer.pack([[value, warnings.filters]], Paths()))

    first = known_as(0)
    with no_warnings():
        assert known_as(0) == first != known_as(1)
        assert not pickle.loads(pickle.dumps(warnings.filters[0]))[3].match("any")
