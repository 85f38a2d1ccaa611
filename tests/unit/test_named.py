"""Which stand-ins a job gets for the paths that its texts name."""

import os
from functools import partial

import pytest

from condorctl_core.model.config import Config
from condorctl_core.model.task import Command, LaptopFile, StandIn, Task
from condorctl_core.project import scan
from condorctl_core.project.learning.needs import Needed
from condorctl_core.project.part import Part
from condorctl_core.project.view import named, sources
from condorctl_core.project.view.standalone import Sketch, open_project, render
from snakemake_executor_plugin_condorssh.graph.project import RuleWording


class Laptop:
    def __init__(self, home):
        self.home, self.top, self.views = home, home / "project", None
        self.write({"in.txt": "x", "../raw/r1.fq": "x", "../raw/r 2.fq": "x", "../ref": "x"})

    def write(self, files):
        for name, text in files.items():
            (self.top / name).parent.mkdir(parents=True, exist_ok=True)
            (self.top / name).write_text(text.replace("HERE", str(self.home)))

    def open(self):
        config = Config(host="ap.test", shared_paths=[f"{self.home}/shared"])
        self.views = self.views or open_project(str(self.top), config, RuleWording())
        return self.views

    def task(self, command="true", inputs=(), sources=(), shadow=None, **wildcards):
        task = Task("job", ((Command(command),),))
        part = Part("job", wildcards, shadow=shadow)
        sketch = Sketch(task, part, inputs, python_sources=sources, software=())
        return render(self.open(), sketch).task

    def kind(self, task, name):
        place = os.path.normpath(self.top / name)[1:]
        if isinstance(task.inputs.get(place), LaptopFile):
            return "sent"
        entry = task.view.find(place)
        return entry.kind if isinstance(entry, StandIn) else entry


@pytest.fixture
def laptop(laptop_home):
    return Laptop(laptop_home)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("s1\tHERE/raw/r1.fq\r\n", "raw/r1.fq"),
        ("s1,../raw/r 2.fq,3", "raw/r 2.fq"),
        ("reads:\n  - HERE/raw/r 2.fq", "raw/r 2.fq"),
        ('{"reads": "..\\/raw\\/r\\u0031.fq"}', "raw/r1.fq"),
        ("url = file://HERE/ref", "ref"),
        ("HERE/ref\0HERE/raw/r1.fq\0", "raw/r1.fq"),
        ("~/ref", "ref"),
        ("${HOME}/ref", "ref"),
        ("$PWD/../ref", "ref"),
        ("HERE/raw", "raw/r1.fq"),
        ("HERE/raw/r1", "raw/r1.fq"),
        ("../ra*/*.fq", "raw/r1.fq"),
        ("../raw/{sample}.fq", "raw/r1.fq"),
        ("../raw/r1.fq", "raw/r 2.fq"),
        pytest.param("1,2,3\n" * 5000 + "HERE/ref", "ref", id="late"),
    ],
)
def test_a_path_in_an_input_has_a_stand_in(laptop, text, name):
    laptop.write({"sheet": text})
    assert laptop.kind(laptop.task(inputs=["in.txt"]), f"../{name}") is None
    assert laptop.kind(laptop.task(inputs=["sheet"]), f"../{name}") == "needed"


def test_a_name_may_start_at_the_sheet_and_pass_links(laptop):
    laptop.write({"../lists/sheet": "near/a.fq", "../far/a.fq": "x"})
    (laptop.home / "lists/near").symlink_to("../far")
    task = laptop.task(inputs=["../lists/sheet"])
    assert laptop.kind(task, "../lists/near").target == "../far"
    assert laptop.kind(task, "../far/a.fq") == "needed"


def test_what_is_the_nodes_or_says_nothing_has_none(laptop):
    text = "/etc/passwd /usr/bin/env /dev/null HERE/shared/a / /tmp\n# ../ref"
    laptop.write({"sheet": text, "../shared/a": "x"})
    places = {path for one in laptop.task(inputs=["sheet"]).view.outlines for path in one.entries}
    assert all(f"/{place}".startswith(str(laptop.top)) for place in places)


def test_a_list_that_was_read_leads_to_its_own_files(laptop):
    laptop.write({"sheet": "../lists/more", "../lists/more": "HERE/ref"})
    assert laptop.kind(laptop.task(inputs=["sheet"]), "../ref") is None
    laptop.views.needs.add(("job", ""), Needed(["../lists/more"]))
    task = laptop.task(inputs=["sheet"])
    assert [laptop.kind(task, name) for name in ("../lists/more", "../ref")] == ["sent", "needed"]


@pytest.mark.parametrize(
    "source",
    [
        *('Path.home() / "raw" / "r1.fq"', 'expanduser("~/raw/r1.fq")', 'exists("HERE/raw/r1.fq")'),
        *('join(os.environ["HOME"], "raw", name)', 'f"{Path.home()}/raw/{name}.fq"'),
        *('home = Path.home()\nhome / "raw"', 'file.path("~", "raw/r1.fq")'),
        *('glob(join("..", "raw", "*.fq"))', 'Path(__file__).resolve().parents[1] / "raw"'),
        *('here = Path(__file__).parent\nhere.parent / "raw"', 'Path.cwd().parent / "raw"'),
        *('top = ".."\nf"{top}/raw/{name}.fq"', 'top = "HERE"\njoin(top, "raw")'),
        'join(dirname(dirname(abspath(__file__))), "raw")',
    ],
)
def test_a_path_in_code_has_a_stand_in(laptop, source):
    source = source.replace("HERE", str(laptop.home))
    assert laptop.kind(laptop.task(sources=[source]), "../raw/r1.fq") == "needed"


@pytest.mark.parametrize(
    "command",
    ['cat "$(dirname $0)/../raw/r1.fq"', "cd .. && cat raw/r1.fq", "t=HERE; cat $t/raw/r1.fq"],
)
def test_a_path_that_a_shell_joins_has_a_stand_in(laptop, command):
    command = command.replace("HERE", str(laptop.home))
    assert laptop.kind(laptop.task(command), "../raw/r1.fq") == "needed"


def test_code_that_stays_in_the_project_names_nothing_beside_it(laptop):
    source = 'out = Path(__file__).parent / "raw"\nout.parent.mkdir()\nprint("wait...")'
    assert laptop.kind(laptop.task(sources=[source]), "../raw/r1.fq") is None


@pytest.mark.parametrize(
    "text",
    [
        *("ls ..", "ls ../ >x", "echo ../*/result.txt", "echo ../run_*", "ls ~", "ls $HOME"),
        *("find HERE -name x", "ls $(dirname $PWD)", "cd ..; ls", 'glob("../*/result.txt")'),
        *("os.listdir(Path.cwd().parent)", "Path.home().iterdir()", "os.listdir(os.pardir)"),
    ],
)
def test_a_listing_above_the_project_shows(laptop, text):
    text = text.replace("HERE", str(laptop.home))
    task = (
        laptop.task(sources=[text]) if text.endswith(")") and " " not in text else laptop.task(text)
    )
    assert scan.is_unlisted(task.view.find(str(laptop.home)[1:]))
    assert not scan.is_cut_off(task.view, f"{laptop.home}/ref"[1:])


def test_a_tool_may_look_for_the_top_of_the_project(laptop):
    task = laptop.task("pytest /tmp; cat ../ref; Rscript -e 'here::here(); lm(y ~ x)'")
    assert not any(task.view.find(str(folder)[1:]) for folder in laptop.top.parents)


def test_a_folder_of_all_users_is_not_watched_for_an_import(laptop):
    laptop.top = laptop.home
    for source, is_watched in ('os.listdir("..")', True), ('sys.path.append("..")', False):
        entry = laptop.task(sources=[source]).view.find(str(laptop.home.parent)[1:])
        assert scan.is_unlisted(entry) == is_watched


def test_a_second_try_gets_the_names_above_but_for_private_ones(laptop):
    laptop.write(dict.fromkeys(["../.netrc", "../.ssh/id"], "x"))
    laptop.open().needs.add(("job", ""), Needed(folders=["..", "../.."]))
    task = laptop.task("ls .. ../..")
    assert not scan.is_unlisted(task.view.find(str(laptop.home)[1:]))
    names = "../ref", "../raw/r1.fq", "../.netrc", "../.ssh"
    assert [laptop.kind(task, name) for name in names] == ["needed", "needed", None, None]
    assert scan.is_unlisted(task.view.find(str(laptop.home.parent)[1:]))


@pytest.mark.parametrize("root", ["..", "HERE", "../"])
def test_one_text_names_a_folder_above_and_another_the_rest(laptop, root):
    laptop.write({"config.yaml": f"root: {root}", "sheet": "s1,ref,.netrc", "../.netrc": "x"})
    source = 'exists(join(config["root"], "raw", name))'
    names = "../ref", "../raw/r1.fq", "../.netrc"
    for inputs, kind in (["sheet"], None), (["sheet", "config.yaml"], "needed"):
        task = laptop.task(inputs=inputs, sources=[source])
        assert [laptop.kind(task, name) for name in names] == [kind, kind, None]


def test_a_minimal_shadow_hides_only_the_project(laptop):
    laptop.write({"sheet": "HERE/ref\nHERE/project/in.txt"})
    names = "../ref", "../raw/r1.fq", "in.txt"
    arguments = f"cat {laptop.home}/raw/r1.fq", ["sheet"], (), "minimal"
    task = laptop.task(*arguments)
    assert [laptop.kind(task, name) for name in names] == ["needed", "needed", None]
    laptop.views.needs.add(("job", ""), Needed(["../ref", "in.txt"]))
    task = laptop.task(*arguments)
    assert [laptop.kind(task, name) for name in names] == ["sent", "needed", None]


def test_a_command_typed_at_home_shows_no_names_in_hidden_folders(laptop):
    laptop.top = laptop.home
    hidden = ".config/tool/conf", ".password-store/bank.gpg"
    laptop.write(dict.fromkeys(hidden, "x"))
    task = laptop.task("cat .config/tool/conf")
    assert [laptop.kind(task, name) for name in hidden] == ["needed", None]
    assert scan.is_unlisted(task.view.find(f"{laptop.home}/.password-store"[1:]))


def test_hidden_files_at_home_count_only_where_they_are_named(laptop):
    hidden = "../.config/tool/conf", "../.config/other/conf", "../.gitconfig"
    laptop.write(dict.fromkeys(hidden, "x"))
    task = laptop.task("cat ~/.config/tool/conf ~/ref || echo default; ls ~ ~/.config")
    assert [laptop.kind(task, name) for name in hidden] == ["needed", None, None]


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("pytest; cat $f; source $(dirname $0)/lib.sh", "optional"),
        ("n=coverage; cat .${n}rc", "needed"),
        ('f=$(cat in.txt); . "$f"', "needed"),
    ],
)
def test_a_tools_settings_are_optional_unless_the_job_may_read_them(laptop, command, kind):
    laptop.write(dict.fromkeys([".coveragerc", ".projectrc", ".Rprofile"], "x"))
    task = laptop.task(command)
    assert laptop.kind(task, ".coveragerc") == kind
    assert {laptop.kind(task, name) for name in (".projectrc", ".Rprofile")} == {"private"}


def test_names_in_a_large_folder(laptop):
    laptop.write({f"many/{n}.txt": "x" for n in range(scan.MOST_STAND_INS + 100)})
    laptop.write({"sheet": "many/7.txt"})
    task = laptop.task(inputs=["sheet"])
    assert [laptop.kind(task, f"many/{n}.txt") for n in (7, 8)] == ["needed", None]
    assert laptop.kind(laptop.task("[ -e many/$(cat in.txt).txt ]"), "many/8.txt") == "needed"


def test_a_test_for_a_name_further_down_in_a_large_project(laptop, monkeypatch):
    monkeypatch.setattr(sources, "scan", partial(scan.scan, most=10))
    laptop.write({f"data/sub-{n}/anat/t1.nii": "x" for n in range(5)})
    laptop.write({"helper.py": 'def has(n): return (Path("data") / n / "anat").is_dir()'})
    tasks = (
        laptop.task("[ -e data/$n/anat/t1.nii ]"),
        laptop.task(sources=['exists(f"data/sub-{n}/anat/t1.nii")']),
        laptop.task(sources=['try: open(join("data", n))\nexcept FileNotFoundError: pass']),
        laptop.task("python -c 'import helper'"),
    )
    assert [laptop.kind(task, "data/sub-4/anat/t1.nii") for task in tasks] == ["needed"] * 4
    for command in "cat data/$n", "[ -e data/other.txt ]":
        assert laptop.kind(laptop.task(command), "data/sub-4/anat/t1.nii") is None


def test_a_file_that_came_counts_for_the_job_that_may_test_for_it(laptop):
    laptop.open()
    laptop.write(dict.fromkeys(["flags/A-1.skip", "flags/A-1.note", "flags/all.skip"], ""))
    laptop.views = None

    def changes(command, sample, outputs=("out",)):
        task, part = Task("job", ((Command(command),),)), Part("job", {"s": sample}, (), outputs)
        view = render(laptop.open(), Sketch(task, part, software=())).task.view
        return [os.path.relpath(path, laptop.top) for path in view.changes]

    command = "for s in all $1; do [ -e flags/$s.skip ]; done"
    assert changes(command, "A-1") == ["flags/A-1.skip"]
    assert changes(command, "A-2") == changes(command, "A-1", outputs=()) == []
    assert changes("echo flags/$s.skip", "A-1") == []


def test_jobs_share_a_sheets_outline_or_get_their_rows_of_a_long_one(laptop, monkeypatch):
    monkeypatch.setattr(named, "MOST_FOR_EVERY_JOB", 100)
    rows = [f"s{n},../raw/{n}/s{n}.fq,{'s9' if n == 1 else '-'}" for n in range(600)]
    laptop.write({f"../raw/{n}/s{n}.fq": "x" for n in range(600)} | {"sheet": "\n".join(rows)})
    task = laptop.task(inputs=["sheet"], sample="s1")
    assert [n for n in range(600) if laptop.kind(task, f"../raw/{n}/s{n}.fq")] == [1, 9]
    first, second = (laptop.task(inputs=["sheet"], chunk=chunk).view for chunk in "12")
    large = {outline for outline in first.outlines if len(outline.entries) >= 600}
    assert large and large <= set(second.outlines)


def test_a_job_that_measures_gets_true_sizes(laptop):
    laptop.write({"data/a": "x" * 600, "sizes.py": "getsize(f)", "tests.py": "stat, p = f()"})
    place = f"{laptop.top}/data/a"[1:]
    for command, has_true_sizes in {
        "stat -c %s $f": True,
        "cat $f": False,
        "python -c 'import sizes'": True,
        "python -c 'import tests'": False,
    }.items():
        outline = next(one for one in laptop.task(command).view.outlines if place in one.entries)
        assert outline.has_true_sizes == has_true_sizes
