"""The decisions behind a job's view of the project."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condorctl_core.model.config import Config
from condorctl_core.model.task import ROOT, Folder, Link, Outline, StandIn
from condorctl_core.project.layout import Project
from condorctl_core.project.learning.needs import Needed, Needs, as_pattern, expand
from condorctl_core.project.ledger import stamp
from condorctl_core.project.lineage import Lineage, merged
from condorctl_core.project.scan import MOST_STAND_INS, UNLISTED, scan
from condorctl_core.project.view.gate import JobGate, may_be_open
from snakemake_executor_plugin_condorssh.graph.project import RuleWording


@pytest.fixture
def top(tmp_path):
    """Below a hidden folder, which must not make all its files hidden ones."""
    (folder := tmp_path / ".work/project").mkdir(parents=True)
    return folder


def project_at(top):
    return Project(
        str(top), (str(top),), Config(transport="local"), RuleWording(), top / ".records"
    )


def make(top, *paths):
    for path in paths:
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_text("x")


def scanned(top, **options):
    entries = scan(project_at(top), [str(top)], **options)
    return {os.path.relpath(f"/{path}", top): entry for path, entry in entries.items()}


def test_an_outline_has_the_project_but_no_tooling_and_no_caches(top):
    make(top, "a", ".env", ".gitignore", "token.txt", ".hidden/b", "../raw/c")
    make(top, ".git/HEAD", "env/pyvenv.cfg", "mamba/conda-meta/x", "__pycache__/m", ".ruff_cache/x")
    (top / "data").symlink_to(top.parent / "raw")
    (top / "loop").symlink_to("loop")
    found = scanned(top)
    kinds = {path: own.kind for path, own in found.items() if isinstance(own, StandIn)}
    assert kinds == {"a": "needed", "../raw/c": "needed", ".gitignore": "optional"} | dict.fromkeys(
        [".env", "token.txt", ".hidden/b"], "private"
    )
    assert (found["data"], found["loop"]) == (Link(f"{ROOT}{top.parent}/raw"), Link("loop"))
    assert found.keys() - kinds.keys() == {".", ".hidden", "data", "loop", "../raw"}


def test_a_folder_has_all_its_names_or_is_unlisted(top):
    make(top, *(f"a/{n}" for n in range(20)), "b/1", "b/deep/2", "c/1", "c/2")
    found = scanned(top, most=7)
    assert {path for path, own in found.items() if own == UNLISTED} == {"a", "b/deep"}
    assert {"b/1", "c/1", "c/2"} <= found.keys()
    assert found["c"] == Folder()


def test_a_lineage_shares_large_outlines_and_marks_what_it_cuts():
    def left(folder, count):
        return Lineage((Outline({f"p/{folder}/{n}": StandIn(1) for n in range(count)}),))

    near, large, far = left("near", 2), left("large", MOST_STAND_INS - 10), left("far", 200)
    lineage = merged([near, large, far], ["/p"])
    assert lineage.is_cut
    assert lineage.outlines[0].entries == near.outlines[0].entries | {"p/far": UNLISTED}
    assert lineage.outlines[1:] == large.outlines
    assert not merged([near, large], ["/p"]).is_cut


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("meta/a/a_1.txt", "meta/{sample}/{sample}_{read}.txt"),
        ("data/chr1.fa", "data/chr1.fa"),
        ("{a}.txt", "{{{sample}}}.txt"),
    ],
)
def test_a_need_is_kept_with_its_wildcards(name, pattern):
    assert as_pattern(name, {"sample": "a", "read": "1"}) == pattern


@given(st.text("ab/{}._", min_size=1), st.dictionaries(st.sampled_from("xy"), st.text("ab{}.")))
def test_a_pattern_gives_its_name_again(name, wildcards):
    assert expand([as_pattern(name, wildcards)], [wildcards], os.getcwd()) == [
        os.path.abspath(name)
    ]


@pytest.mark.parametrize(
    ("path", "as_by_product", "as_side_file"),
    [
        ("results/new.txt", True, True),
        ("results/own.txt", True, True),
        ("results/source.txt", False, False),
        ("results/a.bai", False, True),
        ("results/plot.R", False, True),
        ("results/Snakefile", False, True),
        ("top.txt", False, True),
        ("numpy.py", False, False),
        ("rules/new.txt", False, True),
        ("rules/deep/new.smk", False, False),
        (".git/hooks/pre-commit", False, None),
        ("env/bin/tool", False, None),
        ("results/link/new.txt", False, None),
        ("results/source.txt/below", False, None),
    ],
)
def test_where_a_node_may_put_a_file(top, path, as_by_product, as_side_file):
    make(top, "results/own.txt", "results/source.txt", "results/a.bai", "env/pyvenv.cfg", "rules/r")
    (top / "results/link").symlink_to("../rules")
    own = f"{top}/results/own.txt"
    gate = JobGate(project_at(top), frozenset({f"{top}/rules"}), {own: stamp(own)})
    assert gate.admits(Path(top, path), is_side_file=False) == as_by_product
    assert as_side_file in (None, gate.admits(Path(top, path), is_side_file=True))


def test_system_folders_are_never_open(top):
    folders = ["/etc", "/opt/tool/bin", "/dev", "/tmp", "/data/results", f"{top}/results"]
    assert [one for one in folders if may_be_open(one, project_at(top))] == folders[-2:]


def test_jobs_that_each_need_other_files_do_not_get_all(tmp_path):
    needs = Needs(tmp_path)
    for number in range(300):
        needs.add(("rule", f"n={number}"), Needed([f"meta/id{number}"]))
    files = Needs(tmp_path).of(("rule", "n=299")).files
    assert (len(files), files[0], files[-1]) == (51, "meta/id0", "meta/id299")
