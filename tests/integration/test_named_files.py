"""Files that only a sheet, a config or a script names, wherever they lie."""

import os

from support.dags import await_dagman, detach
from support.leaks import Watch

COUNT = "for f in $(cat {input}); do echo $(cat $f 2>/dev/null | wc -l); done >{output}"


def test_what_a_text_names_can_be_read(project, laptop_home):
    top = project.top
    (laptop_home / "genome").write_text("at home")
    project.write(
        f"""
        config["ref"] = "{top}/refs/ref.fa"
        rule all:
            input: "counts.txt", "script.txt", "above.txt"
        rule above:
            output: "above.txt"
            shell: "for d in $(ls .. | grep ^run); do cat ../$d/result || :; done >{{output}}"
        rule sheet:
            input: "sheet.txt"
            output: "further.txt"
            shell: "(cat $(head -1 {{input}}); tail -n+2 {{input}}) >{{output}}; chmod +x tool"
        rule count:
            input: "further.txt"
            output: "counts.txt"
            shell: "{COUNT}; test -x tool"
        rule script:
            output: "script.txt"
            script: "look.py"
        """,
        {
            "sheet.txt": f"{top}/lists/more\n{project.folder}/s1.fq\n../raw/r1.fq\n",
            "../lists/more": f"{top}/far/a.fq\n",
            "look.py": """
                from pathlib import Path
                paths = Path(snakemake.config["ref"]), Path.home() / "genome"
                seen = [path.exists() and path.read_text() for path in paths]
                Path(snakemake.output[0]).write_text(repr(seen))
                """,
            "tool": "echo",
            "../run1/result": "beside",
            "../raw/letter.txt": "hush-3e1f",
        }
        | dict.fromkeys(["s1.fq", "../raw/r1.fq", "../far/a.fq", "../refs/ref.fa"], "1\n2\n"),
    )
    with Watch(project, "hush-3e1f") as watch:
        project.compare()
    assert (project / "counts.txt").read_text() == "2\n2\n2\n"
    assert (project / "above.txt").read_text() == "beside"
    assert not watch.contents


def test_a_dag_waits_at_a_list_that_the_laptop_has_not_seen(project):
    project.write(
        f"""
        rule count:
            input: "list.txt"
            output: "counts.txt"
            shell: "{COUNT}"
        rule listing:
            output: "list.txt"
            shell: "echo $(dirname $PWD)/raw/r1.fq >{{output}}"
        """,
        {"../raw/r1.fq": "1\n2\n"},
    )
    detach(project)
    await_dagman(project)
    assert "with the files that list.txt names" in project.run()
    assert (project / "counts.txt").read_text() == "2\n"


def test_a_hidden_file_that_a_rule_reads_fails_it(project, laptop_home):
    conf = laptop_home / ".config/tool/conf"
    os.makedirs(conf.parent)
    conf.write_text("mine")
    commands = {
        "home": "cat ~/.config/tool/conf || echo default",
        "sourced": "n=.conda; source ${{n}}rc",
        "searched": "grep -r needle notes || true",
        "replaced": "n=state; cat .$n; echo 2 >.$n",
    }
    rules = "".join(
        f'rule {name}:\n output: "{name}.out"\n shell: "({command}) >{{output}}"\n'
        for name, command in commands.items()
    )
    hidden = ".condarc", "notes/.more", ".state"
    project.write(rules, dict.fromkeys(hidden, "needle=1") | {"notes/a": "hay"})
    output = project.run("--keep-going", *commands, succeeds=False)
    assert not list(project.folder.glob("*.out"))
    for name in conf, *hidden:
        assert f"{name} was not sent, because it is hidden" in output
        assert f'leave_out="{name}"' in output


def test_a_later_job_finds_a_chmod_and_a_git_under_computed_names(project):
    project.write(
        """
        TOOL, GIT = "./$(echo TOOL | tr A-Z a-z)", "$(echo GIT | tr A-Z a-z)"
        rule third:
            input: "second"
            output: "third"
            shell: f"({TOOL} || echo $?; {GIT} describe || echo $?) >third"
        rule second:
            input: "first"
            output: "second"
            shell: f"chmod +x {TOOL}; touch second"
        rule first:
            output: "first", "tool"
            shell: "echo echo ran >tool; touch first"
        """
    )
    project.compare()
    assert (project / "third").read_text() == "ran\n128\n"
