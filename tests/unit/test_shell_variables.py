"""Which of the shell's variables a job names and gets."""

import os
import sys

import pytest

from condorctl_core.project.shell_variables import FromShell, choose, names_in, names_in_file


@pytest.mark.parametrize(
    "text",
    [
        *("echo $SEED", "${SEED:-0}", "${#SEED}", "$((1 + SEED))", "printenv SEED"),
        *("[[ -v SEED ]]", "env | grep ^SEED=", "awk 'END {print ENVIRON[\"SEED\"]}'"),
        *('python -c "os.getenv(\\"SEED\\")"', "os.environ.get(\n'SEED')", "setting('SEED')"),
        *('Sys.getenv(c("A", "SEED"))', 'get(ENV, "SEED", "0")', "$ENV{SEED}", "process.env.SEED"),
    ],
)
def test_ways_to_name_a_variable(text):
    assert "SEED" in names_in(text)


@pytest.mark.parametrize("text", ["# needs $SEED", "echo $SEEDS", "print('SEED is', SEED)"])
def test_ways_not_to(text):
    assert "SEED" not in names_in(text)


@pytest.mark.parametrize(
    "text",
    [
        *("v=SEED_$n; echo ${!v}", 'os.environ.get(f"SEED_{n}")', 'getenv(name + "_A")'),
        'for v in SEED_A SEED_B; do eval "echo \\$$v"; done',
    ],
)
def test_a_computed_name_brings_the_variables_that_it_could_be(text):
    assert choose(names_in(text), {"SEED_A": "1", "OTHER_B2": "2"}) == FromShell({"SEED_A": "1"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("a.yaml", "s: ${oc.env:SEED,0}\nOTHER: 1"), ("a.yml", "s: !ENV SEED")),
        *(("job.conf", "S=${SEED:-0}\n# $OTHER"), ("a.json", '{"OTHER": "$SEED/a"}')),
        *(("Makefile", "SEED ?= 0\nOTHER = 1"), ("rules.mk", "all:\n\techo $(SEED)")),
    ],
)
def test_settings_name_the_variables_that_they_expand(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert names_in_file(f"{tmp_path}/{name}") == {"SEED"}


def test_only_scripts_are_searched_and_an_edit_is_seen(tmp_path):
    for name, text in ("tool", "#!/bin/sh\necho $A"), ("data", "$A"), ("a.R", "$A"):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    assert [
        name for name in sorted(os.listdir(tmp_path)) if names_in_file(f"{tmp_path}/{name}")
    ] == [
        "a.R",
        "tool",
    ]
    (tmp_path / "a.R").write_text("$LONGER")
    assert names_in_file(f"{tmp_path}/a.R") == {"LONGER"}


@pytest.mark.parametrize(
    "setting",
    [
        *("SEED=42", "EMPTY_TOKEN=", "MAX_TOKENS=512", "KEYWORD=x", "AUTHOR=Ada", "PASSES=3"),
        *("REF=/opt/ref/hg38.fa", "DATA_ROOT=/data", "HOST=db.example.org", "TERMS=go"),
        *("URL=https://example.org:80/a?b=c", "FROM=ssh://git@example.org/a", "TO=a@example.org"),
        *(f"COMMIT={'3f9a' * 10}", "RUN=HumanGenomeDiversityProject2024", "LD_WINDOW=50"),
        f"IMAGE=library/debian@sha256:{'3f9a' * 16}",
    ],
)
def test_what_goes(setting):
    name, _, value = setting.partition("=")
    assert choose([name, "UNSET"], {name: value, "UNNAMED": "1"}) == FromShell({name: value})


@pytest.mark.parametrize(
    "setting",
    [
        *("HOME=/home/ada", "PATH=/bin", "PYTHONPATH=lib", "TMPDIR=/tmp", "PWD=/a", "DISPLAY=:0"),
        *("HOSTNAME=mac", "SSH_AUTH_SOCK=/a", "CUDA_VISIBLE_DEVICES=0", "OMP_NUM_THREADS=8"),
        *("https_proxy=http://a:3128", "CONDA_PREFIX=/a", "SLURM_JOB_ID=1", "LC_ALL=de_DE"),
        *("JAVA_HOME=/usr/lib/jvm/21", f"GDAL_DATA={sys.prefix}/share", "_CONDOR_SLOT=1"),
    ],
)
def test_what_describes_the_laptop(setting):
    name, _, value = setting.partition("=")
    assert choose([name], {name: value}) == FromShell()


@pytest.mark.parametrize(
    "setting",
    [
        *("HF_TOKEN=x", "PGPASSWORD=x", "DB_PASS=x", "MYSQL_PWD=x", "NCBI_API_KEY=x", "apikey=x"),
        *("AWS_SECRET_ACCESS_KEY=x", "GOOGLE_APPLICATION_CREDENTIALS=a.json", "GITHUB_PAT=x"),
        *("DB=postgres://ada:pw@db/lab", "DB=redis://:p/w@db", "DB=ada:pw@tcp(db:3306)/lab"),
        *("DB=host=db password=pw", "DB=Server=db;Pwd=pw", "URL=https://a.org/b?sv=1&sig=abc"),
        *("OPTIONS=--token abc", "HEADER=Bearer abc", 'LOGIN={"password": "pw"}'),
        *(f"A=ghp_{'a' * 36}", f"A=https://{'3f9a' * 10}@a.org", "A=q7Zk2LmP0xVb9RtYw3NcE5uHs8"),
    ],
)
def test_what_looks_like_a_secret(setting):
    name, _, value = setting.partition("=")
    assert choose([name], {name: value}) == FromShell(secrets=[name])
