"""What may leave the laptop on a guess, and what a sheet names."""

import subprocess

import pytest

from condorctl_core.model.config import Config
from condorctl_core.project.layout import Project
from condorctl_core.project.learning.leads import kind_of
from condorctl_core.project.learning.sheets import read_sheet
from condorctl_core.project.sharing import Sharing
from snakemake_executor_plugin_condorssh.graph.project import RuleWording


def make(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


def shared(repository, project, files):
    make(repository, files | {".gitignore": "*.tsv"})
    tracked = [name for name in files if "untracked" not in name]
    subprocess.run(["git", "init", "-q", "--template="], cwd=repository, check=True)
    subprocess.run(["git", "add", "-f", *tracked], cwd=repository, check=True)
    sharing = Sharing(
        Project(str(project), (str(project),), Config(transport="local"), RuleWording(), project)
    )
    return [name for name in files if sharing.is_shared(f"{repository}/{name}")]


def test_only_the_projects_small_tracked_files_are_shared(tmp_path):
    files = dict.fromkeys(["p/größe.txt", "p/untracked", "p/forced.tsv", "p/keys.txt", "out"], "x")
    files |= {"p/large": "x" * 2**21, "p/fetch.sh": "T=ghp_" + "a" * 36}
    assert shared(tmp_path, tmp_path / "p", files) == ["p/größe.txt"]


def test_nothing_in_a_home_folder_is(laptop_home):
    assert shared(laptop_home, laptop_home, {"letter.txt": "x"}) == []


@pytest.mark.parametrize(
    "text",
    [
        "id,file\r\na,raw/a 1.fq\r\nb,raw/b.fq\r\n#c,raw/c.fq\r\n",
        '\ufeff"a";"./raw/a 1.fq"\n"b";"./raw/b.fq"',
        "a\ta 1.fq\nb\tb.fq",
        "a\t../raw/a 1.fq\nb\t../raw/b.fq",
        '{"a": ["raw/a 1.fq"],\n "b": ["raw/b.fq"]}',
        'a: "raw/a 1.fq"\nb: raw/b.fq',
    ],
)
def test_a_sheet_names_files_from_wherever_one_of_them_was_read(tmp_path, text):
    make(tmp_path, {"config/sheet": text, "raw/a 1.fq": "", "raw/b.fq": "", "raw/c.fq": ""})
    sheet, usual = read_sheet(f"{tmp_path}/config/sheet"), (str(tmp_path), f"{tmp_path}/config")
    base = sheet.base_of(f"{tmp_path}/raw/b.fq", usual)
    assert sheet.files(base) == {f"{tmp_path}/raw/a 1.fq", f"{tmp_path}/raw/b.fq"}
    assert sheet.files_in_rows_of(["a"], base) == {f"{tmp_path}/raw/a 1.fq"}
    assert sheet.base_of(f"{tmp_path}/raw/c.fq", usual) is None


def test_a_kind_is_an_ending_with_its_compression_and_without_numbers():
    kinds = map(kind_of, ["/p/a.1.FQ.gz", "/p/a.csv.gz", "/p/part.001", "/p/part.2", "/p.x/a"])
    assert list(kinds) == [".fq.gz", ".csv.gz", ".0", ".0", ""]
