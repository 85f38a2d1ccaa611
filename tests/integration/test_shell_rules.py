"""Shell rules and bash scripts leave the same files as with the local executor."""

import os
import re

import pytest

NASTY = 'it\'s "a" $(b) `c` \\d,e;f *g* é\t-#!&|<>'


def test_inputs_outputs_logs_params_and_wildcards(project):
    project.write(
        """
        SAMPLES, = glob_wildcards("in/{sample}.txt")
        include: "more.smk"
        rule all:
            input: "merged.txt"
        rule upper:
            input: text="in/{sample}.txt"
            output: multiext("out/{sample}", ".upper", ".size")
            log: "logs/{sample}.log", "logs/{sample}.unused"
            params: size=lambda wildcards, input: os.path.getsize(input.text), word=config["word"]
            threads: 3
            shell:
                "tr a-z A-Z <{input.text} >{output[0]}; echo printed by {wildcards.sample}; "
                "echo {params.size} {params.word:q} {threads} $OMP_NUM_THREADS >{output[1]}; "
                "echo {rule} >{log[0]}"
        rule merge:
            input: expand("out/{sample}.upper", sample=sorted(SAMPLES))
            output: "merged.txt"
            shell: "cat {input} >{output}; echo {GREETING} " + str(len(SAMPLES)) + " >>{output}"
        """,
        {"more.smk": "GREETING = 'hi'", "in/a.txt": "aa\n", "in/b.txt": "b\n", "in/c.txt": ""},
    )
    output = project.compare("--config", "word=it's a b")
    assert (project / "merged.txt").read_text() == "AA\nB\nhi 3\n"
    assert (project / "out/a.size").read_text() == "3 it's a b 3 3\n"
    assert re.search(r"\n\[\w+ \(\w+=b\)\] printed by b\n", output)
    assert "Nothing to be done" in project.run("--config", "word=it's a b")
    assert project.queue() == []
    assert list((project.workdir / "jobs").iterdir()) == []


def test_shell_settings_modules_and_bash_scripts(project):
    project.write(
        """
        shell.executable("sh")
        shell.prefix("PREFIX=set; ")
        shell.suffix("; echo suffix ran")
        WHOSE = "main"
        module other:
            snakefile: "other/Snakefile"
        use rule * from other as other_*
        rule all:
            input: "order.txt", "module.txt", "script.txt", "bash.txt"
            default_target: True
        rule order:
            output: "order.txt"
            shell: "false; echo $PREFIX ${{BASH_VERSION:-no bash}} >{output}"
        rule own_shell:
            output: "bash.txt"
            resources: shell_exec="bash"
            shell: "echo ${{BASH_VERSION:+bash}} >{output}"
        rule script:
            input: first="module.txt"
            output: "script.txt"
            params: words=["a b", "c"]
            script: "scripts/step.sh"
        """,
        {
            "other/Snakefile": """
                WHOSE = "module"
                rule tell:
                    output: "module.txt"
                    shell: "echo {WHOSE} >{output}"
                """,
            "scripts/step.sh": """
                source scripts/library.sh
                cat "${snakemake_input[first]}" >"${snakemake_output[0]}"
                shout "${snakemake_params[words]}" >>"${snakemake_output[0]}"
                """,
            "scripts/library.sh": 'shout() { echo "$1!"; }',
        },
    )
    output = project.compare()
    assert output.count("] suffix ran\n") == 4
    assert (project / "order.txt").read_text() == "set no bash\n"
    assert (project / "bash.txt").read_text() == "bash\n"
    assert (project / "script.txt").read_text() == "module\na b c!\n"


def test_output_flags_and_checkpoints(project):
    project.write(
        """
        rule all:
            input: "total.txt", "done.flag", "locked.txt", "checked.txt"
        checkpoint split:
            output: directory("parts")
            shell: "mkdir -p {output}/empty; for n in 1 2 3; do echo $n >{output}/$n.txt; done"
        rule double:
            input: "parts/{n}.txt"
            output: temp("doubled/{n}.txt")
            shell: "cat {input} {input} >{output}"
        def doubled(wildcards):
            folder = checkpoints.split.get().output[0]
            return expand("doubled/{n}.txt", n=sorted(glob_wildcards(folder + "/{n}.txt").n))
        rule total:
            input: doubled
            output: "total.txt"
            resources: mem_mb=lambda wildcards: 100 // os.path.exists("doubled/1.txt")
            shell: "cat {input} >{output}"
        rule flag:
            input: "parts"
            output: touch("done.flag")
            shell: "test -d {input}/empty"
        rule lock:
            output: protected("locked.txt")
            shell: "echo x >{output}; touch -d 2001-01-01 {output}"
        rule check:
            input: "locked.txt"
            output: ensure("checked.txt", non_empty=True)
            shell: "echo x >{output}; touch -d 2099-01-01 {output}"
        """
    )
    project.compare()
    assert (project / "total.txt").read_text() == "1\n1\n2\n2\n3\n3\n"
    assert not (project / "doubled/1.txt").exists()
    assert not (project / "locked.txt").stat().st_mode & 0o222
    # The node gave one output a date in the past and one a date in the future.
    assert "Nothing to be done" in project.run()


@pytest.mark.parametrize(
    "flags", [(), pytest.param(("--shared-fs-usage", "none"), marks=pytest.mark.slow)]
)
def test_ensure_and_protected_hold(project, flags):
    project.write(
        """
        rule all:
            input: "empty.txt", "locked.txt"
        rule empty:
            output: ensure("empty.txt", non_empty=True)
            shell: "touch {output}"
        rule lock:
            output: protected("locked.txt")
            shell: "echo x >{output}"
        """
    )
    output = project.compare("--keep-going", *flags, succeeds=False, local_arguments=["-k"])
    assert "Detected unexpected empty output" in output
    assert not (project / "locked.txt").stat().st_mode & 0o222


def test_modes_links_and_times(project):
    project.write(
        """
        rule all:
            input: "tree", "relative.link", "absolute.link", "ran.txt", "dated.txt", "many"
        rule tree:
            output: directory("tree")
            shell:
                "mkdir -p tree/a/empty; cd tree; echo 'echo ran' >a/tool; chmod 750 a/tool; "
                "echo same >one; echo same >two; chmod 400 two; ln -s a/tool link; "
                "ln -s nowhere dangling; : >.hidden"
        rule links:
            input: "data/real.txt"
            output: "relative.link", "absolute.link"
            shell: "ln -sr {input} {output[0]}; ln -s $(realpath {input}) {output[1]}"
        rule use:
            input: "tree", "absolute.link", "data/tool"
            output: "ran.txt"
            shell:
                "{{ tree/link; data/tool; cat absolute.link; stat -c '%a %F' tree/[a-t]*; }} >{output}"
        rule dated:
            input: "data/real.txt"
            output: "dated.txt"
            shell: "stat -c %Y {input} >{output}"
        rule many:
            input: "data"
            output: directory("many")
            shell: "cp -r {input} {output}; head -c 3M /dev/zero | tee many/large >many/twin"
        """,
        {"data/real.txt": "real\n", "data/tool": "#!/bin/sh\necho tool"}
        | {f"data/small/{number}": str(number % 20) for number in range(40)},
    )
    os.utime(project / "data/real.txt", (10**9, 10**9))
    project.compare()
    assert (project / "absolute.link").readlink() == project / "data/real.txt"
    assert (project / "dated.txt").read_text() == f"{10**9}\n"


def test_paths_nested_outside_absolute_and_linked(project):
    outside = project.top / "out side"
    project.write(
        f"""
        OUTSIDE = {str(outside)!r}
        rule all:
            input: "../up/joined.txt", OUTSIDE + "/new/copy.txt", "results/there.txt", "base.txt"
        rule join:
            input: "a/x", "b/x", "../ref", OUTSIDE + "/x", "linked/x", "linked/../ref", "alias"
            output: "../up/joined.txt"
            shell: "cat {{input:q}} >{{output}}"
        rule absolute:
            input: OUTSIDE + "/x"
            output: OUTSIDE + "/new/copy.txt"
            params: folder=OUTSIDE + "/new"
            shell: "cd / && cp {{input:q}} {{params.folder:q}}/copy.txt"
        rule through_link:
            input: "a/x"
            output: "results/there.txt"
            shell: "cat {{input}} >{{output}}"
        rule basedir:
            output: "base.txt"
            shell: "cat {{workflow.basedir}}/b/x >{{resources.tmpdir}}/t$$; mv $TMPDIR/t$$ {{output}}"
        """,
        {"a/x": "a", "b/x": "b", "../ref": "ref", "../out side/x": "outside"},
    )
    (project / "linked").symlink_to(outside)
    (project / "alias").symlink_to("b/x")
    (project / "results").symlink_to("../out side")
    project.compare()
    assert (project / "../up/joined.txt").read_text() == "abrefoutsideoutsiderefb"
    assert (outside / "there.txt").read_text() == "a"


def test_any_character_in_names_and_values(project):
    project.write(
        f"""
        envvars: "TOKEN"
        NAMES = [{NASTY!r}, "-dash", "line\\nend", "".join(map(str, range(60)))]
        wildcard_constraints: name="(?s:.+)"
        rule all:
            input: expand("out/{{name}}", name=NAMES), "copied"
        rule copy:
            input: "in/{{name}}"
            output: "out/{{name}}"
            params: value={NASTY!r}
            shell: 'printf %s {{params.value:q}} "$TOKEN" {{wildcards.name:q}} | cat {{input:q}} - >{{output:q}}'
        rule folder:
            input: "in"
            output: directory("copied")
            shell: "cp -r in copied"
        """,
        {
            f"in/{name}": "x"
            for name in (
                NASTY,
                "-dash",
                "line\nend",
                "".join(map(str, range(60))),
                "\udcff\x1b[2J ",
            )
        },
    )
    project.compare(env={"TOKEN": NASTY + "\nsecond line"})
    assert (project / "out/-dash").read_text() == f"x{NASTY}{NASTY}\nsecond line-dash"


def test_directory_flag_a_writable_home_and_broken_pipes(project):
    project.write(
        """
        rule home:
            input: "in.txt"
            output: "out.txt"
            shell:
                "mkdir -p ~/.cache; cp {input} ~/.cache/x; cp ~/.cache/x {output}; "
                "yes 2>>{output} | true || echo $? >>{output}"
        """,
        {"work/in.txt": "x"},
    )
    project.compare("--directory", "work")
    assert (project / "work/out.txt").read_text() == "x141\n"


def test_retries_and_keep_going(project):
    project.write(
        """
        rule all:
            input: "second.txt", "never.txt", "fine.txt"
        rule second_try:
            output: "second.txt"
            retries: 1
            resources: attempt=lambda wildcards, attempt: attempt
            shell: "test {resources.attempt} = 2; echo {resources.attempt} >{output}"
        rule never:
            output: "never.txt"
            log: "never.log"
            shell: "echo partial >{output}; echo why >{log}; false | true"
        rule fine:
            input: "second.txt"
            output: "fine.txt"
            shell: "cp {input} {output}"
        """
    )
    project.compare("--keep-going", succeeds=False)
    assert (project / "fine.txt").read_text() == "2\n"
    assert (project / "never.log").read_text() == "why\n"
    assert not (project / "never.txt").exists()


def test_a_job_uses_files_as_they_were_at_submission(project):
    project.write(
        """
        rule copy:
            input: "in.txt"
            output: "out.txt"
            resources: classad_Go=False, requirements="MY.Go"
            shell: "cp {input} {output}"
        """,
        {"in.txt": "before"},
    )
    with project.start() as snakemake:
        snakemake.await_text("copy is job")
        before = (project / "in.txt").stat()
        (project / "in.txt").write_text("after")
        os.utime(project / "in.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
        project.let_go()
        assert snakemake.wait(60) == 0
    assert (project / "out.txt").read_text() == "before"


def test_tcsh_with_a_greeting_and_site_settings(project):
    project.configure(
        username="bob",
        remote_workdir="~/a folder",
        environment={"SITE": "a $b"},
        job_setup=["FROM_SETUP=yes", "export FROM_SETUP"],
    )
    project.write(
        """
        rule site:
            input: "in.txt"
            output: "out.txt"
            shell: 'cat {input} >{output}; echo "$SITE" $FROM_SETUP $(id -un) >>{output}'
        """,
        {"in.txt": "x"},
    )
    project.run()
    assert (project / "out.txt").read_text() == "xa $b yes bob\n"
