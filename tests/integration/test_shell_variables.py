"""A job gets the variables of the shell that it names, the time zone and the locale."""

import re
import subprocess

import pytest

from support.pool import wait_for
from support.releases import unpack_release
from support.workflow import GATED

SNAKEFILE = """
    from os import environ
    def setting():
        return environ.get("IN_HELPER", "none")

    rule all:
        input: "shell.txt", "script.txt", "run.txt"
    rule in_shell:
        output: "shell.txt"
        shell: '''(echo ${{SEED:-0}} $((COUNT + 1)); date -d @0; bash outer.sh; bash $TOOL
            cat $TABLES/a.tsv ${{REF:-/dev/null}}) >{output}'''
    rule in_script:
        output: "script.txt"
        params: variable="BY_PARAM"
        script: "script.py"
    rule in_run:
        output: "run.txt"
        run:
            shell("echo ${{SEED:-0}} %s >{output}" % setting())
    """
FILES = {
    "outer.sh": "bash inner.sh\n",
    "inner.sh": "echo ${IN_INNER:-none}\n",
    "tools/chosen.sh": "echo ${IN_TOOL:-none}\n",
    "tables/a.tsv": "table\n",
    "../elsewhere/ref.fa": "reference\n",
    "module.py": "import os\nVALUE = os.getenv('IN_MODULE')\n",
    "script.py": """
        import os, time, module
        with open(snakemake.output[0], "w") as out:
            print(module.VALUE, os.getenv(snakemake.params.variable), time.ctime(0), file=out)
            print(hash("seeded"), file=out)
        """,
}
SEEDED = f"""
    rule all:
        input: "later", "unseeded"
    rule seeded:
        output: "seeded"
        resources: {GATED}
        shell: "echo ${{{{SEED:-0}}}} >{{output}}"
    rule later:
        input: "seeded"
        output: "later"
        shell: "cp seeded later"
    rule unseeded:
        output: "unseeded"
        resources: {GATED}
        shell: "touch unseeded"
    """


def finish_dag(project):
    wait_for(lambda: project.let_go(strict=False) or not project.queue(), "the DAG's end")


def collect(project, variables):
    with project.start(env=variables) as snakemake:
        wait_for(lambda: project.let_go(strict=False) or snakemake.poll() is not None, "the end")
    assert snakemake.returncode == 0, snakemake.output()
    return snakemake.output()


@pytest.mark.parametrize("is_detached", [False, True], ids=["plain", "detached"])
def test_named_variables_and_the_zone_give_the_local_result(project, is_detached):
    project.write(SNAKEFILE, FILES)
    shell = {name: name.lower() for name in ("IN_HELPER", "IN_INNER", "IN_TOOL", "IN_MODULE")}
    shell |= {"SEED": "42", "COUNT": "2", "BY_PARAM": "param", "TZ": "Europe/Berlin"}
    shell |= {"TOOL": "tools/chosen.sh", "TABLES": str(project / "tables")}
    shell |= {"REF": str(project.top / "elsewhere/ref.fa"), "PYTHONHASHSEED": "7"}
    expected = project.files_of_a_local_run(env=shell)
    if is_detached:
        project.run("--condorssh-detach", env=shell)
        finish_dag(project)
    output = project.run(env=shell)
    assert project.files() == expected, output
    assert "42 3\nThu Jan  1 01:00:00 CET 1970\nin_inner\n" in (project / "shell.txt").read_text()
    if is_detached:
        assert [len(project.ads(f"in_{kind}")) for kind in ("shell", "script", "run")] == [1] * 3


def test_secrets_and_what_describes_the_laptop_stay_at_home(project):
    project.write(
        """
        from os import environ
        import settings
        settings.load()
        environ["ASSIGNED_TOKEN"] = "assigned"
        envvars: "WANTED_TOKEN"
        rule names_one:
            output: "loaded"
            shell: "echo $NAMED_TOKEN $(env | grep -i -e ^assigned_ -e ^loaded_ | sort) >loaded"
        rule goes_on:
            output: "out"
            run:
                names = "DATABASE", "DISPLAY", "WANTED_TOKEN", "OF_SITE", "OF_SETUP", "UN" + "NAMED".upper()
                open("out", "w").write(" ".join(environ.get(name, "-") for name in names))
        rule fails:
            output: "never"
            shell: "test ${{API_KEY:-}} && touch never"
        """,
        {
            "settings.py": """
                import os
                def load():
                    os.environ.update(line.strip().split("=") for line in open("." + "env"))
                """,
            ".env": "NAMED_TOKEN=named\nLOADED_TOKEN=hunter2\nLOADED_MODE=fast\n",
        },
    )
    project.configure(environment={"OF_SITE": "site"}, job_setup="export OF_SETUP=setup")
    shell = {"DATABASE": "postgres://ada:hunter2@db/lab", "API_KEY": "hunter2", "DISPLAY": ":7"}
    shell |= {"TF_VAR_login": "hunter2", "R_CONFIG_ACTIVE": "password=hunter2"}
    shell |= dict.fromkeys(("WANTED_TOKEN", "OF_SITE", "OF_SETUP", "UNNAMED"), "mine")
    output = project.run("--keep-going", "out", "never", "loaded", env=shell, succeeds=False)
    assert (project / "loaded").read_text() == "named ASSIGNED_TOKEN=assigned LOADED_MODE=fast\n"
    assert (project / "out").read_text() == "- - mine site setup -"
    assert "Rule goes_on: The variable DATABASE looks like a secret" in output
    assert 'add `envvars: "API_KEY"`' in output.partition("Rule fails failed")[2]
    sent = (file for file in project.workdir.rglob("*") if file.is_file())
    assert "hunter2" not in output and not any(b"hunter2" in file.read_bytes() for file in sent)


def test_a_changed_value_prevents_adoption(project):
    project.write(SEEDED)
    project.run("--condorssh-detach", env={"SEED": "1"})
    finish_dag(project)
    assert "the variable SEED has changed" in collect(project, {"SEED": "2"})
    assert (project / "later").read_text() == "2\n"
    assert len(project.ads("unseeded")) == 1


def test_a_dag_of_300347a_is_adopted_although_it_had_none(project, tmp_path):
    shell = {"SEED": "1", "TZ": "Asia/Tokyo"}
    project.write(SEEDED)
    project.run("--condorssh-detach", env=shell | unpack_release("300347a", tmp_path / "released"))
    finish_dag(project)
    collect(project, shell)
    assert [len(project.ads(rule)) for rule in ("seeded", "later", "unseeded")] == [1, 1, 1]


def test_a_locale_that_the_nodes_lack_gives_the_local_result(project, tmp_path):
    (tmp_path / "locales").mkdir()
    compiled = tmp_path / "locales/de_DE.utf8"
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", compiled], check=True)
    project.write(
        """
        rule sorts:
            input: "words"
            output: "out"
            shell: "(sort words; env printf '%.1f ' 2; date -d @0 +%A) >out"
        """,
        {"words": "Zug\napfel\nÄhre\n"},
    )
    shell = {"LC_ALL": "de_DE.UTF-8", "LOCPATH": str(compiled.parent)}
    output = project.compare(env=shell)
    assert (project / "out").read_text().startswith("Ähre\napfel\nZug\n2,0 Donnerstag\n")
    assert not re.search("setlocale|C locale|cannot load", output)
