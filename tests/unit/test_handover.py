"""What the hand-over of a DAG makes of an upload that does not simply succeed."""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from condorctl_core import Request
from condorctl_core.errors import TaskError
from condorctl_core.model.prepared import PreparedJob, Submission
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.run.dag.handover import Handover
from condorctl_core.run.workers.sending import Sending

FILE = StoredFile("a" * 64, 10, 0o644, origin=Path("/data/reads"))


def transfer(context, has_room=True, changed=()):
    context.in_store, context.run.id = set(), "run"
    context.access_point.call.return_value = FILE.digest.encode()
    context.store.upload.return_value = set(changed)
    limit = SimpleNamespace(make_room=lambda _: has_room, add=lambda _: None)
    workers = SimpleNamespace(sending=Sending(context, limit, None))
    job = PreparedJob(Submission("job", "rule", Request(), ()), {FILE.digest: FILE}, {}, {})
    Handover(context, None, workers, None, None, [])._transfer([job])


def test_a_dag_goes_beyond_the_stores_limit_and_says_so():
    transfer(context := mock.MagicMock(), has_room=False)
    [upload] = context.store.upload.call_args_list
    assert list(upload.args[0]) == [FILE]
    assert "do not fit within `store_limit`" in context.warn_once.call_args.args[1]


def test_a_file_that_changes_on_its_way_is_named_and_read_again_next_time():
    with pytest.raises(TaskError, match="/data/reads changed while it was sent"):
        transfer(context := mock.MagicMock(), changed=[FILE.digest])
    context.digests.forget.assert_called_once_with(FILE.origin)
