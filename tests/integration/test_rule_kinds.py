"""Scripts, `run:` bodies, groups and the rarer directives, compared with the local executor."""

import csv
import json

import pytest

PYTHON_SCRIPT = """
    import json, pathlib
    from snakemake.shell import shell
    from helper import shout

    log = snakemake.log_fmt_shell()
    shell("echo {snakemake.wildcards.name} {snakemake.threads} {log}")
    facts = [
        shout(pathlib.Path(snakemake.input.text).read_text()),
        snakemake.params.table, snakemake.params.path.read_text(), snakemake.config["word"],
        sorted(snakemake.params.unique), snakemake.rule, pathlib.Path(__file__).name,
        pathlib.Path(snakemake.scriptdir, "helper.py").exists(),
        pathlib.Path(snakemake.resources.tmpdir).is_dir(),
    ]
    pathlib.Path(snakemake.output[0]).write_text(json.dumps(facts))
    """


def test_python_scripts_wrappers_and_commands(project):
    project.write(
        """
        from pathlib import Path
        rule all:
            input: "a.json", "wrapped.txt", "command.txt", "sourced.txt"
        rule script:
            input: text=os.path.abspath("in.txt")
            output: "{name}.json"
            log: "{name}.log"
            threads: 2
            params: table={"a": [1, 2.5, None]}, path=Path("in.txt").absolute(), unique={3, 1}
            script: "scripts/step.py"
        rule wrapped:
            input: "in.txt"
            output: "wrapped.txt"
            wrapper: f"file://{workflow.basedir}/wrappers/copy"
        rule command:
            output: "command.txt"
            shell: "python scripts/plain.py >{output}"
        rule sourced:
            input: workflow.source_path("wrappers/../scripts/helper.py")
            output: "sourced.txt"
            params: other=workflow.source_path("in.txt")
            shell: "cat {input} {params.other} >{output}"
        """,
        {
            "in.txt": "text",
            "scripts/step.py": PYTHON_SCRIPT,
            "scripts/helper.py": "def shout(text): return text.upper()",
            "scripts/plain.py": "import sys, yaml, helper\nprint(sys.version_info[:2], yaml.__version__, helper.shout('x'))",
            "wrappers/copy/environment.yaml": "dependencies: []",
            "wrappers/copy/wrapper.py": "from snakemake.shell import shell\nshell('cp {snakemake.input} {snakemake.output}')",
        },
    )
    output = project.compare("--config", "word=hi")
    assert json.loads((project / "a.json").read_text())[:4] == [
        "TEXT",
        {"a": [1, 2.5, None]},
        "text",
        "hi",
    ]
    assert "Rule command also gets" not in output


@pytest.mark.slow
def test_a_script_that_imports_pandas_just_works(project):
    project.write(
        """
        import pandas
        rule sum:
            input: "table.csv"
            output: "sum.txt"
            params: weights=pandas.Series({"x": 2})
            script: "sum.py"
        """,
        {
            "table.csv": "x\n1\n2\n",
            "sum.py": """
                import pandas
                total = (pandas.read_csv(snakemake.input[0]) * snakemake.params.weights).x.sum()
                print(total, pandas.__version__, file=open(snakemake.output[0], "w"))
                """,
        },
    )
    project.compare()
    assert (project / "sum.txt").read_text().startswith("6 ")
    assert len(project.ads("sum")) == 1


@pytest.mark.lowest
def test_run_bodies_go_to_the_pool_unless_they_need_snakemake(project):
    project.write(
        """
        import re
        from dataclasses import dataclass
        from local_module import double
        shell.prefix("MARK=prefixed; ")
        SUFFIX = "!"
        @dataclass
        class Box:
            size: int
        def factorial(n):
            return n * factorial(n - 1) if n else 1
        rule all:
            input: "body.txt", "stays.txt"
        rule body:
            input: "in.txt"
            output: "body.txt"
            params: n=4
            run:
                import yaml
                with open(output[0], "w") as out:
                    print(Box(factorial(params.n)).size, double(2), yaml.dump(expand("{x}", x=[1])), file=out)
                shell("echo $MARK {SUFFIX} {params.n} | cat - {input} >>{output}")
        rule stays:
            output: "stays.txt"
            run:
                Path(output[0]).write_text(rules.body.output[0])
        """,
        {"in.txt": "x", "local_module.py": "def double(n): return 2 * n"},
    )
    output = project.compare()
    assert (project / "body.txt").read_text().endswith("prefixed ! 4\nx")
    assert [ad["JobBatchName"] for ad in project.ads()] == ["body"]
    assert output.count("Rule stays runs on this machine, because its body uses `rules`") == 1


def test_groups_pipes_and_services(project):
    project.write(
        """
        rule all:
            input: "final.txt", "piped.txt", "served.txt"
        rule make:
            output: temp("{n}.part"), touch("{n}.flag")
            group: "chain"
            threads: 2
            resources: mem_mb=300, runtime=5
            shell: "echo {wildcards.n} >{output[0]}; head -c 9M /dev/urandom >>{output[0]}"
        rule join:
            input: "1.part", "2.part", "1.flag"
            output: "final.txt"
            group: "chain"
            resources: mem_mb=500, runtime=5
            shell: "test -e 1.flag; head -qn1 1.part 2.part >{output}"
        rule produce:
            output: pipe("stream")
            shell: "seq 100000 >{output}"
        rule consume:
            input: "stream"
            output: "piped.txt"
            shell: "wc -l <{input} >{output}"
        rule serve:
            output: service("socket")
            shell: "sleep 1; echo ready >t$$; mv t$$ {output}; exec sleep 600"
        rule client:
            input: "socket"
            output: "served.txt"
            shell: "cat {input} >{output}"
        """
    )
    with project.behind_proxy() as proxy:
        project.compare("--latency-wait", 10)
        assert proxy.bytes_down < 2**20, "intermediates stay on the node"
    assert len(project.ads()) == 3
    [chain] = project.ads("chain")
    assert (chain["RequestCpus"], chain["RequestMemory"]) == (4, 600)
    assert chain["AllowedExecuteDuration"] == 600
    assert "Nothing to be done" in project.run()


def test_a_failure_in_a_pipe_ends_its_partner(project):
    project.write(
        """
        rule consume:
            input: "stream"
            output: "piped.txt"
            shell: "cat {input} >{output}"
        rule produce:
            output: pipe("stream")
            log: "produce.log"
            shell: "echo why >{log}; exit 7"
        """
    )
    output = project.run(succeeds=False)
    assert "Rule produce in group" in output
    assert "with exit code 7" in output
    assert (project / "produce.log").read_text() == "why\n"


def test_shadow_update_and_undeclared_files(project):
    project.write(
        """
        rule all:
            input: "shadowed.txt", "kept.txt", "stats.txt", "mapped.txt"
        rule shadowed:
            output: "shadowed.txt"
            shadow: "shallow"
            shell: "echo x >scratch; echo y >{output}.side; cp scratch {output}"
        rule keep:
            output: update("kept.txt")
            shell: "echo new >>{output}"
        rule sort:
            output: "a.bam"
            shell: "echo bam >{output}; echo index >{output}.bai; echo index >a.csi"
        rule stats:
            input: "a.bam"
            output: "stats.txt"
            script: "stats.sh"
        rule map:
            input: "ref/genome.fa"
            output: "mapped.txt"
            params: index="idx/genome", database="db"
            shell: "tools/map {input} {params.index} {params.database} >tmp/x; cat tmp/x doc/a.md doc/*.md >{output}; cat notes/a; ls notes >>{output}; rm tmp/x"
        """,
        {
            "kept.txt": "old\n",
            "stats.sh": "cat a.bam a.bam.bai >stats.txt",
            "tools/map": '#!/bin/sh\ncat "$1.fai" ref/genome.dict "$2.1.bt2" "$3"/*/*',
            "tmp/.keep": "",
        }
        | {name: name for name in ("ref/genome.fa", "ref/genome.fa.fai", "ref/genome.dict")}
        | {"idx/genome.1.bt2": "bt2", "db/deep/entry": "entry"}
        | {name: name for name in ("doc/a.md", "doc/b.md", "notes/a", "notes/b")},
    )
    output = project.compare("--forceall")
    assert (project / "kept.txt").read_text() == "old\nnew\n"
    assert (project / "stats.txt").read_text() == "bam\nindex\n"
    assert output.count("Rule map also gets") == 1
    assert "stayed on the node" not in output


def test_a_failed_update_keeps_the_old_file(project):
    project.write(
        """
        rule keep:
            output: update("kept.txt")
            shell: "echo new >>{output}; false"
        """,
        {"kept.txt": "old\n"},
    )
    project.compare("--forceall", succeeds=False)
    assert (project / "kept.txt").read_text() == "old\n"


def test_params_get_the_jobs_temporary_folder(project):
    project.write(
        """
        def scratch(wildcards, resources):
            return f"{resources.tmpdir}/x"
        rule all:
            input: "script", "run", "grouped", "computed"
        rule script:
            output: "script"
            params: scratch
            script: "script.sh"
        rule body:
            output: "run"
            params: lambda wildcards, resources: Path(resources.tmpdir)
            run: shell("echo {v} >{output}", v=params[0].is_dir())
        rule shell:
            output: "shell"
            group: "together"
            params: scratch
            shell: "test {params} = $TMPDIR/x; touch {output}"
        rule grouped:
            input: "shell"
            output: "grouped"
            group: "together"
            resources: tmpdir="fixed"
            params: scratch
            shell: "touch {params}; echo {params} $TMPDIR >{output}; rm {params}"
        rule computed:
            output: "computed"
            resources: tmpdir=lambda wildcards, attempt: f"try{attempt}"
            params: scratch
            shell: "touch {params}; echo {params} $TMPDIR >{output}; rm {params}"
        """,
        {"script.sh": 'test "${snakemake_params[0]}" = "$TMPDIR/x"; echo $? >script'}
        | {"fixed/.keep": "", "try1/.keep": ""},
    )
    project.compare()
    assert (project / "computed").read_text() == "try1/x try1\n"


def test_a_group_whose_params_read_its_own_files_is_refused(project):
    project.write(
        """
        rule second:
            input: "first"
            output: "second"
            group: "together"
            params: lambda wildcards, input: open(input[0]).read()
            shell: "echo '{params}' >second"
        rule first:
            output: "first"
            group: "together"
            shell: "echo 1 >first"
        """
    )
    assert "computed from first, which the same group" in project.run(succeeds=False)


@pytest.mark.slow
def test_benchmarks_are_measured_on_the_node(project):
    project.write(
        """
        rule work:
            output: "out.txt"
            benchmark: repeat("bench/work.tsv", 2)
            shell:
                "echo '{bench_iteration}' >>{output}; "
                "dd if=/dev/zero bs=100M count=1 status=none | "
                # Samples thin out with time, so a slow start needs a longer stay.
                "(head -c 1; sleep $((2 + 2 * SECONDS)); cat) >/dev/null"
        """
    )
    project.run(local=True)
    local_header = (project / "bench/work.tsv").read_text().splitlines()[0]
    project.run("--forceall")
    assert (project / "out.txt").read_text() == "0\n1\n"
    lines = (project / "bench/work.tsv").read_text().splitlines()
    assert lines[0] == local_header
    rows = list(csv.DictReader(lines, delimiter="\t"))
    assert len(rows) == 2
    for row in rows:
        assert float(row["s"]) >= 1
        assert all(100 <= float(row[name]) < 150 for name in ("max_rss", "max_uss", "max_pss")), row
        assert float(row["cpu_time"]) > 0


def test_cache_storage_and_environment_modules(project, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    project.configure(job_setup='module() { LOADED="$*"; }; export -f module')
    project.write(
        f"""
        storage: provider="fs"
        rule all:
            input: "cached.txt", "modules.txt", storage({str(project.top / "remote/out.txt")!r})
        rule cached:
            output: "cached.txt"
            cache: True
            shell: "hostname >{{output}}"
        rule modules:
            output: "modules.txt"
            envmodules: "gcc/13", "tool"
            shell: "echo $LOADED >{{output}}"
        rule stored:
            input: storage({str(project.top / "remote/in.txt")!r})
            output: storage({str(project.top / "remote/out.txt")!r})
            shell: "tr a-z A-Z <{{input}} >{{output}}"
        """,
        {"../remote/in.txt": "far"},
    )
    flags, env = ("--sdm", "env-modules", "--cache"), {"SNAKEMAKE_OUTPUT_CACHE": str(cache)}
    project.run(*flags, env=env)
    assert (project / "modules.txt").read_text() == "load gcc/13 tool\n"
    assert (project / "../remote/out.txt").read_text() == "FAR"
    (project / "cached.txt").unlink()
    project.run(*flags, env=env)
    assert (project / "cached.txt").read_text().endswith(".pool.test\n")
    assert len(project.ads("cached")) == 1
