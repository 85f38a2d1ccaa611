import pytest

from condorctl_core.commands import placeholders, sweep
from condorctl_core.commands.description import Description
from condorctl_core.commands.drafting import Drafter
from condorctl_core.commands.program import Probe
from condorctl_core.commands.resources import Resources
from condorctl_core.commands.summary_table import as_text
from condorctl_core.config_file import make_config
from condorctl_core.errors import TaskError
from condorctl_core.model.task import GpuRequest, Request

JOBS = [
    {"index": "0", "sample": "007", "note": "é, b"},
    {"index": "1", "sample": "x", "note": "1.10"},
]


def read(tmp_path, content, wanted=("sample", "note")):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return sweep.read_table(tmp_path / "t.csv", [f"{{{name}}}" for name in wanted])


@pytest.mark.parametrize(
    "text",
    [
        'sample,note\n007,"é, b"\nx,1.10',
        "\ufeffsep=;\r\nSample;Note;\r\n007;é, b;\r\n;;\r\nx;1.10;\r\n",
        "My samples\n\nnote\tother\tsample\né, b\t\t007\n1.10\t3\tx\n",
        '# sample, note, and no more\nsample,note\n007,"é, b"\n# too slow, "skip\n# 5,2\n#\nx,1.10',
        '# sample,note\n007,"é, b"\nx,1.10',
        ',sample ,note\r,007 , "é, b" \r# a remark\r,sample,note\r,x,1.10\r',
        # R's write.table and write.csv, and pandas
        '"sample" "note"\n"1" "007" "é, b"\n"2" "x" 1.10\n',
        '"sample"\t"note"\t"z"\n"a"\t"007"\t"é, b"\t""\n"b"\t"x"\t1.10\t""\n',
        '"sample","note","z"\n"1","007","é, b",\n"2","x",1.10,\n',
        '"sample","note"\n"4","007","é, b"\n"9","x",1.10\n',
        "sample\tnote\tz\n1\t007\té, b\t\n2\tx\t1.10\t3\n",
        '"","sample","note"\n"1","007","é, b"\n"2","x",1.10\n',
        "|sample|note\n0|007|é, b\n1|x|1.10\n",
        'sample   note \n------  -----\n007      "é, b" \nx        1.10\n',
        '# sample note\n007 "é, b"\n# too "slow\nx 1.10\n',
        'sample,note,\n007,"é, b",\nx,1.10,\n',
        '\ufeffsample,note\n007,"é, b"\n\ufeffsample,note\nx,1.10\n',
        'sample  note\n──────  ──\n007     "é, b"\nx       1.10\n',
        '```csv\nsample,note\n007,"é, b"\nx,1.10\n```\n',
        # Markdown, and tables that databases draw
        "# Runs\n\n| **sample** | note |\n|:-|-:|\n| `007` | é, b |\n| x | 1.10\n\nThat is all.\n",
        "sample | z | note\n---- | --- | ----\n007 | a \\| b | é, b\nx | - | 1.10\n",
        "+---+---+\n| sample | note |\n+---+---+\n| 007 | é, b |\n| x | 1.10 |\n+---+---+\n",
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    assert read(tmp_path, text) == JOBS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sample,note\na,0,5\n", "line 2 has 3 cells"),
        ("sample,note\na,1\nTotal\n", "line 3 has 1 cell"),
        ("sample,note\na,1\nTotal,\n", "line 3 looks like a total"),
        ("sample,note,z\na,1,2\nMeasured in May,,\n", "line 3 looks like a total or a note"),
        ("sample,group,note,z\nA,a,0.1,x\nB,0.2,y\n", "line 3 has 3 cells, and the header 4"),
        ("sample,group,note,\nA,a,0.1,\nB,0.2,\n", "line 3 has 3 cells"),
        ("sample,note,z\nA,1,\nB,0,5,\n", "line 3 has 4 cells"),
        ("| sample | group | note |\n|-|-|-|\n| B | 0.2 |\n", "line 3 has 2 cells"),
        ("| sample | note |\n|-|-|\n| B | 2 |\n\nOld:\n| a | b |\n", "line 6 comes after"),
        ("| sample | note |\n|-|-|\n| B | 2 |\n\n| a | b |\n|-|-|\n", "line 5 comes after"),
        ("sample\tnote\tz\nr1\ta\t5\t\nr2\tb\t6\t\n", "line 2 .* give that column a title"),
        ("sample,note,z\nr1,a,5,\nr2,b,6,\n", "line 2 .* give that column a title"),
        ("sample;note;z\n5;a;5;\n9;b;6;\n", "line 2 .* give that column a title"),
        ("sample,note\na,1\n\nsample,note,z\nb,2,3\n", "line 4 looks like another header"),
        ("sample,note\na,1\n\nnote,sample\n2,b\n", "line 4 looks like another header"),
        ("sample,note\na,1\nSample,Note\nb,2\n", "line 3 looks like another header"),
        ("sample note\n-- --\na 1\n", "line 2 looks like the columns' units"),
        ("sample,note\n-,[mg]\na,1\n", "line 2 looks like the columns' units"),
        ("sample note\nmy cat 1\n", "line 2 has 3 cells"),
        ("sample,note\n1,0,5\n2,0,7\n", "line 2 has 3 cells"),
        ("sample\tnote\nr1\ta\t1\nr2\tb\t2\n", "line 2 .* give that column a title"),
        ("sample\tnote\tz\n1\ta\t5\t\n2\tb\t6\t\n", "line 2 .* give that column a title"),
        ("sample,note\na,#N/A\n", "line 2 has #N/A"),
        ('sample,note\na,"open\n', "line 2 is no well-formed table"),
        ("sample,note,note\na,1,2\n", "two columns"),
        ("samples,note\na,1\n", "Did you mean {samples}"),
        ("a,1\nb,2\n", "give the table a header"),
        ("", "give the table a header"),
        ("sample,note\n", "no rows"),
        ("sample,note\na,é\n".encode("cp1252"), "CSV UTF-8"),
        ("sample,note\na,b\n".encode("utf-16"), "CSV UTF-8"),
        pytest.param("sample,note\n" + "a,b\n" * 50_001, "1 to 50,000 jobs", id="long"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, content, message):
    with pytest.raises(TaskError, match=message):
        read(tmp_path, content)


def test_a_decimal_comma_and_a_total_stay_and_are_pointed_out(tmp_path, caplog):
    assert read(tmp_path, "sample;note\na;0,5\nTotal;1\n")[0]["note"] == "0,5"
    assert "0,5" in caplog.text and "line 3 looks like a total" in caplog.text


def test_markdown_shows_no_backslash_before_an_underscore_unless_in_code(tmp_path):
    [job] = read(tmp_path, "| sample | note |\n|-|-|\n| a\\_1 | `b\\_2` |\n")
    assert (job["sample"], job["note"]) == ("a_1", "b\\_2")


def test_a_quoted_cell_keeps_its_spaces(tmp_path):
    [job] = read(tmp_path, 'sample,note\n"a" , "say ""hi"" , ok"  \n')
    assert (job["sample"], job["note"]) == ("a", 'say "hi" , ok')


def test_rows_that_may_or_may_not_be_remarks_are_pointed_out(tmp_path, caplog):
    assert len(read(tmp_path, "sample,note\n#f00,1\n#0f0,2\n")) == 2 and not caplog.text
    assert len(read(tmp_path, "sample,note\na,1\n# b,2\n#c,3\n")) == 2
    assert "such as 3, are no jobs" in caplog.text and "line 4 becomes a job" in caplog.text


def test_only_known_names_are_filled_and_only_once():
    values = {"index": "3", "a": "{index}"}
    assert placeholders.fill('{"n": {index}} {a} {print}', values) == '{"n": 3} {index} {print}'


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tasks(*arguments, **fields):
    config = make_config({"transport": "local", "twins": False})
    return Drafter(
        Description("/bin/echo", arguments, **fields), config, lambda _: Probe("/")
    ).first_tries()


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("run_{v:03d}", "7", "run_007"),
        ("{v:03d} {v:.2f}", "7.0", "007 7.00"),
        ("{v:03} {v:0>3} {v:+d} {v:#x}", "10", "010 010 +10 0xa"),
        ("{v:.0e} {v:g} {v:.1%} {v:.1} {v:05.1}", "1e-2", "1e-02 0.01 1.0% 0.01 00.01"),
        ("{v:,} {v:d}", "12345678901234567891", "12,345,678,901,234,567,891 12345678901234567891"),
        ("{v!r} {v!s} {v:.1s} {v:_<4} {v!r:>6} {v:q}", "a b", "'a b' a b a a b_  'a b' 'a b'"),
        ("{v:>4}", "007", " 007"),
        ("x{v:03d}", "", "x"),
    ],
)
def test_a_value_is_formatted_as_in_python(text, value, expected):
    assert placeholders.names_in([text]) == {"v"}
    assert placeholders.fill(text, {"v": value}) == expected


def test_braces_of_other_languages_stay():
    text = '{v:0.1} {v: 3} {v:3} {v:1,w:2} {"v":1} ${v:-0} ${v:0:2} {v++} {v=$1} {w:03d} { }'
    assert placeholders.fill(text, {"v": "7"}) == text


@pytest.mark.parametrize(
    ("text", "value"), [("{v:d}", "0.5"), ("{v:03}", "x"), ("{v:%03d}", "7"), ("{v:03i}", "7")]
)
def test_a_value_that_does_not_fit_its_format_is_refused(tmp_path, text, value):
    (tmp_path / "t.csv").write_text(f"v\n\n{value}\n")
    with pytest.raises(TaskError, match=f"line 3: .* cannot format '{value}'"):
        tasks(text, table=tmp_path / "t.csv")


def test_formats_work_in_every_kind_of_sweep():
    [task] = tasks("{seed:03d}", "{index:02d}", grid=["seed=7"], environment={"A": "{seed:.1f}"})
    command = next(task.commands())
    assert command.script.endswith(" 007 00") and command.environment == {"A": "7.0"}
    assert tasks(count=2, outputs=["{index:02d}.txt"])[1].patterns == ("01.txt",)


def test_an_empty_cell_is_an_empty_argument_and_names_no_file(tmp_path):
    (tmp_path / "reads").mkdir()
    for name in "abc":
        (tmp_path / "reads" / name).touch()
    (tmp_path / "t.csv").write_text("sample,fastq_1,fastq_2\npaired,a,b\nsingle,c,\n")
    inputs = ["reads/{fastq_1}", "reads/{fastq_2}"]
    paired, single = tasks("{fastq_2}", "{sample}", inputs=inputs, table=tmp_path / "t.csv")
    assert next(single.commands()).script.endswith(" '' single")
    sent = [[path[-1] for path in task.inputs if "/reads/" in path] for task in (paired, single)]
    assert sent == [["a", "b"], ["c"]]
    assert placeholders.fill_paths(["{a}", "{a}/", "x{a}", "/"], {"a": ""}) == ["x", "/"]
    with pytest.raises(TaskError, match="into /data"):
        placeholders.fill_paths(["{a}/data"], {"a": ""})


def test_a_space_in_a_title_may_be_typed_as_an_underscore(tmp_path):
    assert read(tmp_path, "Fastq 1\na\n", ["fastq_1"]) == [{"index": "0", "fastq_1": "a"}]


def test_titles_that_differ_in_case_are_two_columns(tmp_path):
    assert read(tmp_path, "N,n\n100,5\n", ("n", "N")) == [{"index": "0", "N": "100", "n": "5"}]
    (tmp_path / "t.csv").write_text("N\n100\n")
    [task] = tasks("{N}", "{n}", table=tmp_path / "t.csv", grid=["n=5"])
    assert task.parameters == {"N": "100", "n": "5"}


def test_a_grid_has_every_combination_for_every_row(tmp_path):
    (tmp_path / "t.csv").write_text("sample,unused\na,1\nb,2\n")
    made = tasks("{sample}{n}", "{index}", table=tmp_path / "t.csv", grid=[' n = 007, "1,5"'])
    assert [task.title for task in made] == [
        f"echo (sample={sample}, n={n})" for sample in "ab" for n in ("007", "1,5")
    ]
    assert next(made[3].commands()).script.endswith(" b1,5 3") and made[3].label == "3"
    assert [task.title for task in tasks("{index}", count=2)] == ["echo (0)", "echo (1)"]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (["a"], "lacks a name or a value"),
        (["a=1,"], "lacks a name or a value"),
        (["a=1,2", "a=3"], "twice"),
        (["a=1,2", "d=1,2"], "Nothing uses 'd'"),
        (["a=[1,2],[3]"], "inside brackets"),
        (["c=1"], "c=2 stands apart"),
        (["index=1"], "another name"),
        ([f"{name}={'1,' * 9999}1" for name in "abc"], "1 to 50,000"),
    ],
)
def test_a_doubtful_grid_is_refused(grid, message):
    with pytest.raises(TaskError, match=message):
        tasks("{a}{b}{c}", "c=2", grid=grid)


def test_values_that_a_grid_would_lose_are_pointed_out(tmp_path, caplog):
    assert len(tasks("0.01", "{lr}", grid=["lr=0.1"])) == 1
    assert "only one value for 'lr'" in caplog.text
    (tmp_path / "t.csv").write_text("LR,seed\n0.1,1\n")
    with pytest.raises(TaskError, match="both a column"):
        tasks("{lr}{seed}", table=tmp_path / "t.csv", grid=["lr=5,6"])


def test_columns_set_requests_and_an_empty_cell_leaves_the_default(tmp_path):
    file = tmp_path / "t.csv"
    flags = Resources(memory="{gb}GB", gpus="{gpus}", runtime="{time}", gpu_model="A100")
    file.write_text("GB,gpus,time\n,0,\n1.5,2.0,01:30:00\n")
    assert [task.request for task in tasks(table=file, resources=flags)] == [
        Request(),
        Request(memory_mb=1536, runtime_seconds=5400, gpus=GpuRequest(2, ("A100",))),
    ]
    file.write_text('gb,gpus,time\n1,0,1\n"1,5",0,1\n')
    with pytest.raises(TaskError, match=r"row 2 \(gb=1,5, .*--memory: '1,5GB' is not a size"):
        tasks(table=file, resources=flags)


def test_a_new_request_changes_only_what_is_given():
    old = Resources(cpus=4, gpu_model="T4", requirements="A", rank="B").request()
    new = Resources(gpus=0, requirements="C").request(old)
    assert new == Request(4, submit_commands={"rank": "B", "requirements": "C"})


def test_a_column_for_a_secret_variable_is_no_parameter():
    [task] = tasks(grid=["lr=1", "k=hush"], environment={"LR": "{lr}", "API_KEY": "{k}"})
    assert task.parameters == {"lr": "1"} and next(task.commands()).environment["API_KEY"] == "hush"


def test_no_cell_of_the_table_is_a_formula():
    formulas = ["=1+1", "+A1", "-A1", "@SUM(1)", " =1", "\t=1", "-1+1"]
    assert [as_text(cell)[0] for cell in formulas] == ["'"] * len(formulas)
    assert as_text("a;=1") == "a;'=1" and as_text("\r=1") == "'\n'=1"
    plain = ["-0.5", "+1e-3", "007", "a=b", "é"]
    assert list(map(as_text, plain)) == plain
