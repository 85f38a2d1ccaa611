"""A job finds what a local one would, or the run says what it lacked."""

import pytest

from support.pool import Pool, wait_for
from support.software import share_node_python
from support.workflow import GATED, Project


def stored_contents(project):
    return b"".join(file.read_bytes() for file in project.workdir.rglob("*") if file.is_file())


def test_sources_and_earlier_results_exist_list_and_can_be_read(project):
    project.write(
        """
        SAMPLES = ["a", "b"]
        rule all:
            input: "report.txt", "branch.txt", "sum.txt", "quiet.txt", "sizes.txt", "chain.txt",
                expand("each/{sample}.txt", sample=SAMPLES)
        rule check:
            output: "qc/{sample}.qc"
            shell: "echo {wildcards.sample} >{output}"
        rule checked:
            input: expand("qc/{sample}.qc", sample=SAMPLES)
            output: touch("qc.done")
            shell: "true"
        rule report:
            input: "qc.done"
            output: "report.txt"
            shell: "find qc -name '*.qc' | sort | xargs cat >{output}"
        rule branch:
            output: "branch.txt"
            shell: "n=black; if [ -s ${{n}}list.bed ]; then echo with; fi >{output}"
        rule tool:
            output: touch("x.done")
            shell: "mkdir -p results/x/empty; for n in 1 2; do echo $n >results/x/$n; done"
        rule sum:
            input: "x.done"
            output: "sum.txt"
            shell: "d=res; cat ${{d}}ults/x/[0-9] >{output}"
        rule quiet:
            output: "quiet.txt"
            shell: "d=set; {{ cat ${{d}}tings/level 2>/dev/null || echo default; }} >{output}"
        rule sizes:
            output: "sizes.txt"
            shell: "d=set; stat -c '%n %s %Y %a' ${{d}}tings/* >{output}"
        rule chain:
            output: "chain.txt"
            shell: "n=1; while [ $n != end ]; do n=$(cat c$n/next); done; echo $n >{output}"
        rule each:
            output: "each/{sample}.txt"
            shell: "d=me; cat ${{d}}ta/{wildcards.sample}/about >{output}"
        """,
        {"blacklist.bed": "x", "settings/level": "9", "settings/table": bytes(70_000)}
        | {f"c{n}/next": str(n + 1) for n in range(1, 12)}
        | {"c12/next": "end", "meta/a/about": "A", "meta/b/about": "B"},
    )
    project.track("Snakefile", "c*")
    output = project.compare()
    assert (project / "report.txt").read_text() == "a\nb\n"
    assert (project / "sum.txt").read_text() == "1\n2\n"
    assert output.count("Rule each needs") == 1
    assert '`input: "meta/{sample}/about"`' in output
    assert "Error in rule" not in output
    tries = {name: len(project.ads(name)) for name in ("report", "branch", "quiet", "chain")}
    assert tries == {"report": 1, "branch": 1, "quiet": 2, "chain": 3}

    (project / "results/x/1").touch()
    before = len(project.ads())
    output = project.run("--forcerun", "quiet", "chain", "each", "sum")
    assert len(project.ads()) == before + 5, output


def test_python_finds_modules_and_files_by_computed_paths(project):
    project.write(
        """
        rule imports:
            output: "out.txt"
            script: "workflow/scripts/step.py"
        """,
        {
            "workflow/scripts/step.py": """
                import os, sys
                sys.path.append("workflow")
                import utils.common
                found = os.path.exists("blacklist.bed")
                open(snakemake.output[0], "w").write(f"{utils.common.text()} {found}")
                """,
            "workflow/utils/__init__.py": "",
            "workflow/utils/common.py": "from .more import text",
            "workflow/utils/more.py": "import tabulate\ndef text(): return tabulate.tabulate([[1]])",
            "blacklist.bed": "x",
        },
    )
    project.compare()
    assert len(project.ads()) == 2


@pytest.mark.slow
def test_a_script_imports_from_the_folders_on_snakemakes_path(project):
    project.write(
        files={
            "workflow/Snakefile": """
                import sys
                sys.path.append("../library")
                import outside
                rule all:
                    input: "script.txt", "body.txt"
                rule imports:
                    output: "script.txt"
                    script: "scripts/step.py"
                rule body:
                    output: "body.txt"
                    run: open(output[0], "w").write(outside.text())
                """,
            "workflow/scripts/step.py": """
                import outside, twice
                from tools.helper import value
                open(snakemake.output[0], "w").write(f"{value} {outside.text()} {twice.value}")
                """,
            "workflow/tools/helper.py": "value = 'helper'",
            "workflow/twice.py": "value = 'beside the Snakefile'",
            "workflow/scripts/twice.py": "value = 'beside the script'",
            "../library/outside.py": "def text(): return 'outside'",
        },
    )
    project.compare()
    assert (project / "script.txt").read_text() == "helper outside beside the Snakefile"
    assert len(project.ads()) == 2


@pytest.mark.slow
def test_named_paths_outside_the_project_travel(project):
    home = project.top / "home"
    project.write(
        f"""
        module shared:
            snakefile: "../shared_wf/Snakefile"
        use rule * from shared
        rule all:
            input: "module.txt", "data.txt", "home.txt", "linked.txt", "text.txt"
            default_target: True
        rule data:
            output: "data.txt"
            params: data={str(project.top / "datasets/toy")!r}
            shell: "cat {{params.data}}/train.csv $(ls -d {{params.data}}/v*) /etc/passwd | sed -n 1,2p >{{output}}"
        rule text:
            output: "text.txt"
            shell: "echo | sed 's|{project.top}/datasets/toy/||' >{{output}}"
        rule home:
            output: "home.txt"
            shell: "cat ~/ref/a $HOME/ref/b >{{output}}"
        rule linked:
            output: "linked.txt"
            shell: "d=ra; cat ${{{{d}}}}w/* >{{output}}"
        """,
        {
            "../shared_wf/Snakefile": """
                rule tool:
                    output: "module.txt"
                    params: here=str(workflow.current_basedir)
                    shell: "{params.here}/scripts/tool.sh >{output}"
                """,
            "../shared_wf/scripts/tool.sh": '#!/bin/sh\ncat "$(dirname "$0")/words"',
            "../shared_wf/scripts/words": "module",
            "../datasets/toy/train.csv": "train\n",
            "../datasets/toy/valid.csv": "valid\n",
            "../datasets/other/unnamed.csv": "none of its business",
            "../disk/reads": "reads",
            "../home/ref/a": "a",
            "../home/ref/b": "b",
        },
    )
    (project / "raw").symlink_to(project.top / "disk")
    elsewhere = {f"XDG_{kind}_HOME": str(project.top.parent / kind) for kind in ("CACHE", "STATE")}
    share_node_python(**elsewhere)
    output = project.compare(env={"HOME": str(home), **elsewhere})
    assert "Rule text names" not in output
    assert (project / "data.txt").read_text() == "train\nvalid\n"
    assert b"unnamed" not in stored_contents(project)


WITHHELD = """
    rule all:
        input: expand("{name}.out", name=["env", "key", "large", "copied"])
    rule env:
        output: "env.out"
        shell: "if [ -f .env ]; then cat .env; fi >{output}"
    rule key:
        output: "key.out"
        shell: "n=ser; cat ${{n}}ver.pem >{output} || true"
    rule large:
        output: "large.out"
        shell: "n=lar; head -c 1 ${{n}}ge.dat >{output} || true"
    rule copied:
        output: directory("copied.out")
        shell: "cp -r data {output}"
"""


def test_what_is_never_sent_unasked_fails_with_both_ways_on(project):
    project.configure(undeclared_limit="1MB")
    project.write(
        WITHHELD,
        {".env": "hush 1", "server.pem": "-----BEGIN PRIVATE KEY-----\nhush 2"}
        | {"large.dat": b"hush 3" * 2**19, "data/.notes": "hush 4", "data/a": "a"},
    )
    output = project.run("--keep-going", succeeds=False)
    assert '.env was not sent, because it is hidden. To send it, add ".env" to the' in output
    assert '`leave_out=".env"`' in output
    assert "server.pem was not sent, because it looks like a credential" in output
    assert "large.dat was not sent, because it is beyond `undeclared_limit`" in output
    assert "data/.notes was not sent" in output
    assert list(project.folder.glob("*.out")) == []
    assert b"hush" not in stored_contents(project)

    sent = "env:htcondor_transfer_input_files=.env"
    left_out = "key:leave_out=server.pem", "large:leave_out=large.*", "copied:leave_out=data/.notes"
    project.run("--set-resources", sent, *left_out)
    assert (project / "env.out").read_text() == "hush 1"
    assert (project / "key.out").read_text() == (project / "large.out").read_text() == ""
    assert [file.name for file in (project / "copied.out").glob("*n*")] == [".snakemake_timestamp"]


def test_a_limit_of_zero_sends_nothing(project):
    project.configure(undeclared_limit=0)
    project.write(
        'rule a:\n output: "a"\n shell: "cat notes.txt t >{output} || true"',
        {"notes.txt": "hush, hush", "t": "1"},
    )
    output = project.run(succeeds=False)
    assert "notes.txt was not sent, because it is beyond `undeclared_limit` (0 MB" in output
    assert "\nt was not sent" in output.replace("  ", "")
    assert b"hush" not in stored_contents(project)


@pytest.mark.slow
def test_tools_that_probe_search_and_reuse_scratch_files_still_work(project):
    project.configure(undeclared_limit="1MB")
    project.write(
        """
        rule all:
            input: "probed.txt", "found.txt", "second.txt"
        rule probe:
            output: "probed.txt"
            shell:
                "for n in $(ls -A | grep -E '(gitignore|coveragerc)$'); do cat $n >/dev/null; done; "
                "mkdir .pytest_cache; echo x >.pytest_cache/v; echo ran >{output}"
        rule search:
            output: "found.txt"
            shell: "grep -rl 'ne[e]dle' . --exclude-dir=.snakemake --exclude='.*' | sort >{output}"
        rule first:
            input: "found.txt", "probed.txt"
            output: "first.txt"
            shell: "n=old; echo 1 >$n.tmp; echo 2 >new.tmp; cat $n.tmp new.tmp >{output}"
        rule second:
            input: "first.txt"
            output: "second.txt"
            shell: "n=old; echo 3 >$n.tmp; echo 4 >new.tmp; cat $n.tmp new.tmp >{output}"
        """,
        dict.fromkeys((".Rprofile", ".gitignore", ".coveragerc", ".env", "a/.notes"), "hush")
        | {"a/b/hay.txt": "needle", "old.tmp": "left by a local run"},
    )
    output = project.run()
    assert (project / "found.txt").read_text() == "./a/b/hay.txt\n"
    assert (project / "first.txt").read_text() == "1\n2\n"
    assert (project / "second.txt").read_text() == "3\n4\n"
    assert "Rule probe looked into .coveragerc, .gitignore, and ran without" in output
    assert "pytest_cache" not in output.replace("mkdir .pytest_cache", "")
    assert b"hush" not in stored_contents(project)


def test_what_does_not_come_back_is_named_and_fails_the_jobs_that_need_it(project):
    project.write(
        """
        rule all:
            input: expand("{name}.out", name=["declared", "appended", "lost", "unharmed"])
        rule meddle:
            input: "in.txt"
            output: touch("meddled")
            shell:
                "sed -i s/a/b/ {input}; echo other >data/list; echo x >top.txt; rm data/gone; "
                "mkdir -p config profiles/default; echo x | tee config/new.txt data/mod.py "
                "profiles/default/config.yaml data/.hidden data/fine.txt >/dev/null"
        rule declared:
            input: "meddled", "in.txt"
            output: "declared.out"
            shell: "cat in.txt >{output}"
        rule appended:
            input: "meddled"
            output: "appended.out"
            shell: "cat data/list >{output} || true"
        rule lost:
            input: "meddled"
            output: "lost.out"
            shell: "cat top.txt >{output}"
        rule unharmed:
            input: "meddled"
            output: "unharmed.out"
            shell: "ls data top.* >{output}"
        """,
        {"in.txt": "a", "data/list": "one\n", "data/gone": "x"},
    )
    before = project.files()
    output = project.run("--keep-going", succeeds=False, verbose=True)
    new = project.files().keys() - before.keys()
    assert new == {f"project/{name}" for name in ("meddled", "unharmed.out", "data/fine.txt")}
    assert before.items() <= project.files().items()
    assert (project / "unharmed.out").read_text() == "top.txt\n\ndata:\nfine.txt\nlist\nmod.py\n"
    assert "Rule meddle changed or deleted" in output
    for later in (output, project.run("--keep-going", succeeds=False)):
        assert "Rule meddle changed in.txt on its node, and this job would get the old" in later
        assert '`update("data/list")`' in later
        assert "Rule meddle wrote top.txt, which stayed on its node" in later


def test_a_job_replaces_its_own_by_products_but_not_the_users_edit(project):
    project.write(
        """
        rule tool:
            output: touch("done")
            params: word=config["word"]
            shell: "mkdir -p out; echo {params.word} | tee out/a out/b done.stats"
        """
    )
    project.run("--config", "word=first")
    (project / "out/b").write_text("edited")
    output = project.run("--config", "word=second")
    texts = [(project / name).read_text() for name in ("out/a", "done.stats", "out/b")]
    assert texts == ["second\n", "second\n", "edited"]
    assert "changed or deleted out/b on the node only" in output


@pytest.mark.slow
def test_a_rerun_adds_to_and_deletes_what_the_job_left_here_or_on_the_pool(project):
    project.write(
        """
        rule sum:
            input: "x.done"
            output: "sum.txt"
            shell: "cat results/x/*/n hist/* >{output}"
        rule tool:
            output: touch("x.done")
            params: last=config["last"]
            shell:
                "sleep 0.1; rm -rf results/x; mkdir -p hist; echo run >>hist/runs; for n in "
                "$(seq {params.last}); do mkdir -p results/x/$n; echo $n >results/x/$n/n; done"
        """
    )
    project.run("--config", "last=4", local=True)
    project.run("--config", "last=3")
    output = project.run("--config", "last=1")
    assert (project / "sum.txt").read_text() == "1\nrun\nrun\nrun\n", output
    assert [folder.name for folder in (project / "results/x").iterdir()] == ["1"]
    assert "on the node only" not in output


def test_links_shared_by_products_and_local_jobs_never_get_an_old_state(project):
    project.write(
        """
        rule all:
            input: "current.out", "edited.out", "local.out", "table.out", "gone.out", "flag", "named.out", "scripted.out"
        rule stray:
            output: touch("stray.done")
            shell: "echo 1 >stray.txt"
        rule scripted:
            input: "other.done"
            output: touch("scripted.out")
            localrule: True
            script: "sum.py"
        rule other:
            output: touch("other.done")
            shell: "echo 1 | tee a-scratch.txt >counts.txt"
        rule named:
            input: "stray.done"
            output: "named.out"
            localrule: True
            params: file="stray.txt"
            shell: "cat {params.file} >{output} || true"
        rule relink:
            input: "data/a"
            output: touch("relinked")
            shell: "ln -sfn v2 ref/current; sed -i s/a/b/ {input}; rmdir empty"
        rule current:
            input: "relinked"
            output: "current.out"
            shell: "cat ref/current/n >{output}"
        rule edited:
            input: "relinked", "data/a"
            output: "edited.out"
            shell: "cat data/a >{output}"
        rule gone:
            input: "relinked"
            output: "gone.out"
            shell: "test -d empty || echo gone >{output}"
        rule edit:
            input: "in.txt"
            output: touch("edit.done")
            shell: "sed -i s/a/b/ {input}"
        rule local:
            input: "edit.done", "in.txt"
            output: "local.out"
            localrule: True
            shell: "cat in.txt >{output}"
        rule row:
            output: touch("rows/{n}.ok")
            resources: pack=2
            shell: "echo {wildcards.n} >>rows/table"
        rule table:
            input: "rows/1.ok", "rows/2.ok"
            output: "table.out"
            shell: "sort rows/table >{output}"
        checkpoint split:
            output: touch("flag")
            shell: "echo 1 >chunk_1"
        """,
        {"raw/a": "a", "ref/v1/n": "1", "ref/v2/n": "2", "in.txt": "a", "data/other": ""},
    )
    (project / "sum.py").write_text(
        'exists("counts.txt")\nsave("a-scratch.txt")\nload("a-scratch.txt")'
    )
    (project / "data/a").symlink_to("../raw/a")
    (project / "ref/current").symlink_to("v1")
    (project / "empty").mkdir()
    output = project.run("--keep-going", succeeds=False)
    assert [file.name for file in project.folder.glob("*.out")] == ["gone.out"]
    assert "adds to rows/table, which is not its output" in output
    for change in "relink changed ref/current", "relink changed data/a":
        assert f"Rule {change} on its node" in output
    assert "For the local rule local: Rule edit changed in.txt" in output
    assert "For the local rule named: Rule stray wrote stray.txt" in output
    assert "For the local rule scripted: Rule other wrote counts.txt" in output
    assert "The checkpoint wrote chunk_1" in output


@pytest.mark.slow
def test_the_jobs_that_a_checkpoint_adds_see_its_results_also_in_a_rerun(project):
    project.write(
        """
        def parts(wildcards):
            folder = checkpoints.split.get().output[0]
            return expand("done/{i}.txt", i=glob_wildcards(folder + "/{i}.txt").i)
        rule report:
            input: parts
            output: "report.txt"
            shell: "d=do; cat $(ls -d ${{d}}ne/*) >{output}"
        checkpoint split:
            output: directory("chunks")
            shell: "mkdir chunks; echo 1 >chunks/1.txt; echo h >chunks/header"
        rule one:
            input: "chunks/{i}.txt"
            output: "done/{i}.txt"
            shell: "ls $(dirname {input}) >{output}"
        """
    )
    for arguments in (), ("--forceall",):
        project.run(*arguments)
        assert (project / "report.txt").read_text() == "1.txt\nheader\n"


@pytest.mark.slow
def test_what_stayed_on_a_node_is_forgotten_once_its_job_has_run_here(project):
    project.write(
        """
        rule b:
            input: "a.txt"
            output: "b.txt"
            shell: "if [ -e FAILED ]; then echo skip; else echo ok; fi >{output}"
        rule a:
            output: "a.txt"
            shell: "[ -z ${{_CONDOR_SLOT-}} ] || touch FAILED; echo a >{output}"
        """
    )
    assert "also wrote FAILED" in project.run("a.txt")
    project.run("--force", "a.txt", local=True)
    project.run()
    assert (project / "b.txt").read_text() == "ok\n"


@pytest.mark.slow
def test_a_folder_beyond_the_cap_is_listed_at_the_second_try(project):
    project.write(
        """
        rule all:
            input: "count.txt", "one.txt", "late.txt"
        rule count:
            output: "count.txt"
            shell: "d=ma; ls ${{d}}ny | wc -l >{output}"
        rule one:
            output: "one.txt"
            shell: "d=ma; test -d ${{d}}ny; cat ${{d}}ny/7 >{output}"
        rule here:
            output: touch("here.done")
            localrule: True
            shell: "echo late >unannounced"
        rule late:
            input: "here.done", "one.txt"
            output: "late.txt"
            shell: "cat una* >{output}"
        """,
        {f"many/{number}": str(number) for number in range(3100)},
    )
    output = project.compare()
    assert (project / "count.txt").read_text() == "3100\n"
    assert "The project has more than 3,000 files. Rule one finds those in many if" in output


def test_htcondors_walks_through_the_tree_are_not_the_jobs_listings(project):
    """It measures the disk in use every 2 s here."""
    project.write(
        """
        rule waits:
            output: "waited"
            shell: "sleep 6; touch {output}"
        rule lists:
            output: "count"
            shell: "sleep 6; d=ma; ls ${{d}}ny | wc -l >{output}"
        """,
        {f"many/{number}": str(number) for number in range(3100)},
    )
    project.run("waited", "count")
    assert (project / "count").read_text() == "3100\n"
    assert [len(project.ads(rule)) for rule in ("waits", "lists")] == [1, 2]


def test_editing_the_readme_costs_no_adoption_but_editing_a_needed_file_does(project):
    project.write(
        f"""
        rule all:
            input: "a.out", "b.out"
        rule read:
            output: "{{name}}.out"
            resources: {GATED}
            shell: "e=txt; cat {{wildcards.name}}.$e >{{output}}"
        """,
        {"a.txt": "a", "b.txt": "b", "README.txt": "old", "README.md": "old"},
    )
    with project.start() as snakemake:
        snakemake.await_text(" is job ", 2)
        project.let_go()
        snakemake.await_text(" is job ", 4)
        snakemake.kill()
    project.write(files={"README.txt": "new", "README.md": "new", "new.txt": "x"})
    with project.start() as snakemake:
        snakemake.await_text(" adopts job ", 2)
        snakemake.kill()
    project.write(files={"a.txt": "edited"})
    with project.start() as snakemake:
        snakemake.await_text("read (name=a) is job ")
        snakemake.await_text("read (name=b) adopts job ")
        project.let_go()
        assert snakemake.wait(120) == 0
    assert (project / "a.out").read_text() == "edited"


def test_under_dagman_names_pass_from_job_to_job_and_the_collecting_call_tries_again(project):
    project.write(
        """
        rule all:
            input: "listed.txt", "after.txt", "report.txt"
        rule tool:
            output: touch("x.done"), directory("made"), temp("made.tmp"), "qc/a.qc"
            log: "made.log"
            shell: "mkdir -p made/d res; echo 123 | tee made/d/f res/1 made.tmp qc/a.qc; ln -s d/f made/l"
        rule between:
            input: "x.done", "made.tmp"
            output: "between.txt"
            shell: "echo >{output}"
        rule listing:
            input: "between.txt"
            output: "listed.txt"
            shell: "a=ma b=re; find ${{a}}de* ${{b}}s ! -type d -printf '%p %y %s\\\\n' | sort >{output}"
        rule report:
            input: "between.txt"
            output: "report.txt"
            shell: "cat $(find qc -type f) >{output}"
        rule sum:
            input: "between.txt"
            output: "sum.txt"
            retries: 2
            shell: "b=re; cat ${{b}}s/* >{output}"
        rule after:
            input: "sum.txt"
            output: "after.txt"
            shell: "cp {input} {output}"
        """
    )
    expected = project.files_of_a_local_run()
    project.run("--condorssh-detach")
    wait_for(lambda: not project.queue(), "the DAG to end", seconds=200)
    output = project.run()
    assert project.files() == expected, output
    tries = {name: len(project.ads(name)) for name in ("listing", "report", "sum", "after")}
    assert tries == {"listing": 1, "report": 1, "sum": 2, "after": 1}, output


def test_reads_are_seen_where_they_leave_no_access_time(tmp_path):
    with Pool(POOL_NOATIME="1", POOL_NODES="cpu1|4|16000|X86_64|0|||") as pool:
        project = Project(tmp_path / "top", pool, tmp_path / "pool.yaml")
        project.write(
            """
            rule all:
                input: "loud.out", "tested.out", "hidden.out", "quiet.out", "inside.out"
            rule quiet:
                output: "quiet.out"
                shell: "grep -rsh hit hay >{output} || true"
            rule inside:
                output: "inside.out"
                shell: "a=pu; cd ${{a}}b; cat $(echo m)eta >../{output}"
            rule loud:
                output: "loud.out"
                shell: "a=da b=na; (cd ${{a}}ta; cat \\"odd ${{b}}me\\") >{output}"
            rule tested:
                output: "tested.out"
                shell: "a=da; f=${{a}}ta/b; ([ -r $f ] && cat $f 2>/dev/null || echo 0) >{output}"
            rule hidden:
                output: "hidden.out"
                shell: "cat .env >{output} || true"
            """,
            {
                "data/odd name": "odd",
                "data/b": "b",
                ".env": "hush",
                "hay/a": "hit",
                "pub/meta": "m",
            },
        )
        output = project.run("--keep-going", succeeds=False)
    assert [(project / name).read_text() for name in ("loud.out", "tested.out")] == ["odd", "b"]
    assert [(project / name).read_text() for name in ("quiet.out", "inside.out")] == ["hit\n", "m"]
    assert ".env was not sent, because it is hidden" in output
    assert not (project / "hidden.out").exists()


@pytest.mark.slow
def test_a_long_job_is_stopped_soon_after_it_reads_a_stand_in(project):
    project.write(
        """
        rule long:
            output: "out.txt"
            shell: "n=in; cat $n.txt >{output}; grep -q real {output} || sleep 3600"
        """,
        {"in.txt": "real"},
    )
    project.compare()
