"""How surely a command, a script or its params mean a file."""

import pytest
from snakemake.iocontainers import Params

from condorctl_core.project.texts.habits import Habit, habits_in
from condorctl_core.project.texts.mentions import Use, is_message, uses_in_shell, uses_in_source
from snakemake_executor_plugin_condorssh.render import params

NONE, LIKELY, SURE = Use


@pytest.mark.parametrize(
    ("command", "name", "use"),
    [
        ("tool --ref=ref/a.fa", "ref/a.fa", SURE),
        ("tool 'my table.csv'", "my table.csv", SURE),
        ("tool a,b.txt", "a,b.txt", SURE),
        ("cat notes", "notes", SURE),
        ("tool <notes", "notes", SURE),
        ("cat data/*.tsv", "data/*.tsv", SURE),
        ("X=1 ./run", "./run", SURE),
        ('echo "$(cat a.txt) data"', "a.txt", SURE),
        ("rm $(cat a.txt)", "a.txt", SURE),
        ("[ -f a.txt ] && tool a.txt", "a.txt", SURE),
        ("bash -c 'cat notes | wc'", "notes", SURE),
        ("ln -s r/a.fa", "r/a.fa", SURE),
        ("grep -f a.txt in", "a.txt", SURE),
        ("f=a.txt; echo $f; tool ${f}", "a.txt", SURE),
        ("REF=a.fa; source tool.sh", "a.fa", SURE),
        ("for f in d/*.csv; do echo $(wc <$f); done", "d/*.csv", SURE),
        ("echo d/a.txt >list; tool --list=list", "d/a.txt", LIKELY),
        ("echo data | xargs ls", "data", LIKELY),
        ("echo a.txt $(date) | xargs cat", "a.txt", LIKELY),
        ("tool --mode train", "train", LIKELY),
        ("cd data && make", "data", LIKELY),
        ("d=data; tool $d", "data", LIKELY),
        ("tool 'a.*' in", "a.*", LIKELY),
        ("cat $(ls data)", "data", LIKELY),
        ("ls bams/*.bam >list; tool -b list", "bams/*.bam", LIKELY),
        ("echo a.txt | xargs cat", "a.txt", LIKELY),
        ("python -c \"import os; os.listdir('data')\"", "data", LIKELY),
        ("echo Processing data now", "data", NONE),
        ("echo Processing data now | gzip", "data", NONE),
        ("echo 'Reading data/ now' | tee log", "data/", NONE),
        ('echo "$(cat a.txt) data"', "data", NONE),
        ("if true; then printf '%s' a.txt >out; fi", "a.txt", NONE),
        ("tool --title 'the data set'", "data", NONE),
        ("tool || rm -rf ../sibling", "../sibling", NONE),
        ("mkdir -p data; test -d data", "data", NONE),
        ("[[ -s a.txt ]]", "a.txt", NONE),
        ("ls data/*.fq >out", "data/*.fq", NONE),
        ("cp out archive/", "archive/", NONE),
        ("bwa mem x", "bwa", NONE),
        ("grep -c patients in", "patients", NONE),
        ("find old -type f -delete", "old", NONE),
        ("ls data | wc -l", "data", NONE),
        ("d=../sibling; rm -rf $d", "../sibling", NONE),
        ("for f in d/*.csv; do echo $f; done", "d/*.csv", NONE),
        ("tool # not notes.csv", "notes.csv", NONE),
    ],
)
def test_a_command_uses_a_name(command, name, use):
    assert uses_in_shell(command)[name] is use


def test_remarks_in_a_script_use_nothing():
    source = '''"""Try a.csv."""
def read():
    """Like b.csv."""
    shell(
        """tool c.csv""")
    print("Compare f.csv later")
    return open("d#1.csv"), frame["data"]  # once e.csv
'''
    uses = uses_in_source(source)
    names = "a.csv.", "b.csv.", "c.csv", "d#1.csv", "data", "e.csv", "f.csv"
    assert [uses[name] for name in names] == [NONE, NONE, SURE, SURE, LIKELY, NONE, NONE]


def test_a_body_that_only_prints_a_string_does_not_use_it():
    source = 'print(f"Reading data for {s}")\nshell("tool data x")\nprint("tool data x")'
    assert is_message("Reading data for ", source)
    assert not is_message("tool data x", source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("open(snakemake.params.ref)", {"r.fa": SURE}),
        ("snakemake.params.get('ref', '')  # snakemake.params.files", {"r.fa": SURE}),
        ('read(snakemake@params[["files"]])', {"1.txt": SURE, "2.txt": SURE}),
        ("cat ${snakemake_params[ref]}", {"r.fa": SURE}),
        ("snakemake.params[0]", {"r.fa": SURE}),
        ("snakemake.params.row['id']", {"a": SURE}),
        ("snakemake.params.row[key]", {"a": LIKELY, "a.fq": LIKELY}),
        ("snakemake.params.refs[snakemake.wildcards.g]", {"hg.fa": SURE}),
        ("snakemake.input.ref", {}),
        ("snakemake.params.row['id'] + '.fastq'", {"a": SURE}),
        ("params = {'ref': 1}; snakemake.log", {}),
        ("shell('tool {params.row[id]}')", {"a": SURE}),
        ("r = snakemake.params.row\nr['id']; load(r)", {"a": SURE, "a.fq": LIKELY}),
    ],
)
def test_a_script_uses_the_params_that_it_takes(source, expected):
    assert {text: use for text, use in uses_of_params(source).items() if use} == expected


@pytest.mark.parametrize(
    "source",
    [
        "p = snakemake.params\nopen(p.ref)",
        "run(snakemake)\nx.ref",
        "for k in ['ref']: snakemake.params[k]",
    ],
)
def test_a_script_that_hands_its_params_on_may_use_any(source):
    uses = uses_of_params(source)
    assert (uses["r.fa"], uses["1.txt"]) == (SURE, LIKELY)


def test_a_script_uses_the_config_values_whose_keys_it_names():
    config = {"dirs": {"tables": "t", "other": "o"}, "tables": 3, "name": "n"}
    assert list(params.config_texts("snakemake.config['dirs']['tables']", config)) == ["t"]


@pytest.mark.parametrize(
    ("text", "here", "computed"),
    [
        ("ls -l a.txt; cp data/a.txt .; cat data/*.txt; glob.glob('data/*')", False, False),
        ("ls | wc", True, False),
        ("cat *.cfg", True, False),
        ("find . -name x", True, False),
        ("os.listdir()", True, False),
        ("ls ${d}ta", False, True),
        ("cat $d/*", False, True),
        ("glob.glob(f'{d}/a')", False, True),
        ("folder.iterdir()", False, True),
    ],
)
def test_which_folders_a_text_may_list(text, here, computed):
    habits = habits_in(text, is_shell="glob" not in text or "ls" in text)
    assert (Habit.LISTS_ITS_WORKING_FOLDER in habits) == here
    assert (Habit.LISTS_A_COMPUTED_FOLDER in habits) == computed


def uses_of_params(source):
    values = {"ref": "r.fa", "files": ["1.txt", "2.txt"], "row": {"id": "a", "fastq": "a.fq"}}
    texts = params.texts_in(Params(fromdict=values | {"refs": {"hg": "hg.fa", "mm": "mm.fa"}}))
    uses = params.uses_by(source, texts, wildcards=["hg"])
    return {one.text: use for one, use in zip(texts, uses, strict=True)}
