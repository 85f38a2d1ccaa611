"""In a DAG, keeps a task from running if an earlier job has listed files that it could not find.

The laptop has never seen that list, so the task has no stand-ins for them. It waits for the laptop.
"""

import os
import re
from itertools import islice

from condorctl_core.node import files, misplaced
from condorctl_core.node.state import Work

_MOST_FILES = 200
_NAME = r"""(?:^|(?<=[\s,;"'=\[])|(?<=file://))[\w.~/-]*/[^\s,;"'\]]+"""


def check(work: Work) -> None:
    offered = (one.path for one in work.task.inputs if one.kind == "offer")
    found = (file for top in offered for file, _ in files.walk(work.path(top)))
    paths = [work.place_of(file) for file in islice(found, _MOST_FILES)]
    for path, text in misplaced.data_texts(work, paths):
        lines = misplaced.lines_with("/", text)
        names = {name for line in lines for name in re.findall(_NAME, line)}
        if any(_may_be_on_the_laptop(work, name) for name in names):
            work.result.add("needed", "read", path)
            work.is_misled = True
            return


def _may_be_on_the_laptop(work: Work, name: str) -> bool:
    view = work.task.view
    assert view
    # Such as the rest of a URL, or a sequence's qualities.
    if name.startswith("//") or not re.fullmatch(r"[\w.~/@+*{}-]+", name):
        return False
    if name.startswith("~/"):
        name = view.real_home + name[1:]
    path = os.path.normpath(os.path.join("/", work.task.workdir, name))
    if path.split("/")[1] not in view.laptop_tops or path[1:] in work.task.outputs:
        return False
    if os.path.lexists(work.folder + path) or os.path.lexists(path):
        return False
    if files.is_at_or_below(path, work.sandbox.job.shared_paths):
        return False
    folder = path[1:]
    while folder and folder not in work.given:
        folder = os.path.dirname(folder)
    kind = work.given.get(folder)
    if files.is_at_or_below(path[1:], [work.task.workdir]):
        return kind == "unlisted"
    # Only an outline's folder has all its names.
    return kind != "folder"
