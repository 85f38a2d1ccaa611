"""What is known of a job before its text is read: from its user, and from earlier tries."""

import fnmatch
import functools
import os
from collections.abc import Sequence
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of
from condorctl_core.model.task import Outline
from condorctl_core.project import names
from condorctl_core.project.layout import is_below
from condorctl_core.project.learning.needs import expand, has_wildcards, joined
from condorctl_core.project.lineage import Lineage
from condorctl_core.project.part import Part
from condorctl_core.project.view.views import Views


class Known:
    """By paths of the laptop. Of the `files` that it reads, those `for_all` its rule's jobs do."""

    def __init__(
        self, views: Views, parts: Sequence[Part], identity: tuple[str, str], lineage: Lineage
    ) -> None:
        self._views = views
        self.lineage = lineage
        self.wildcards = wildcards = [part.wildcards for part in parts]
        project = views.project
        self.left_out = tuple(project.absolute(name) for part in parts for name in part.left_out)
        # It outlasts this object, which would keep much else.
        self.is_left_out = functools.partial(_is_among, self.left_out)
        needs = views.needs.of(identity)
        self.tries = tries = views.needs.tries(identity)
        self.files = joined(tries.files, expand(needs.files, wildcards, project.cwd))
        self.for_all = expand(
            [one for one in needs.files if not has_wildcards(one)], [{}], project.cwd
        )
        self.folders = sorted({*tries.folders, *expand(needs.folders, wildcards, project.cwd)})
        lost = lineage.losses.by_path
        scratch_files = (
            path for path in expand(needs.overwritten, wildcards, project.cwd) if path in lost
        )
        self.scratch_files = joined(tries.overwritten, scratch_files)
        self.leads = views.needs.leads(identity)
        self.probes = views.probes.of(identity)

    def left_out_of(self, outline: Outline) -> list[str]:
        """By paths in the tree."""
        if not self.left_out:
            return []
        return [path for path in outline.paths if self.is_left_out(path_of(path))]

    def needed_python(self) -> list[str]:
        """Their imports decide which packages the job needs."""
        files = [path for path in self.files if path.endswith(".py")]
        if self.tries.gets_all_small_files:
            folders = sorted(set(map(os.path.dirname, files)))
            beside = (
                slashed.of(file) for one in folders for file in sorted(Path(one).glob("*.py"))
            )
            files += filter(self._views.surroundings.is_no_secret, beside)
        project = self._views.project
        return [
            path
            for path in dict.fromkeys(files)
            if project.config.undeclared_limit
            and os.path.isfile(path)
            and not (names.is_hidden(path, project) or self.is_left_out(path))
        ]


def _is_among(patterns: Sequence[str], path: str) -> bool:
    return any(is_below(path, one) or fnmatch.fnmatchcase(path, one) for one in patterns)
