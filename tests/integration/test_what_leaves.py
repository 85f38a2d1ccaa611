"""A file's contents reach the pool only for a reason, and ordinary work takes few tries."""

import re

from support.leaks import Watch
from support.pool import wait_for
from support.workflow import GATED

HUSH = "hush-5d1e"


def tries(project, *rules):
    ads = [ad.get("JobBatchName") for ad in project.ads()]
    return {rule: ads.count(rule) for rule in rules}


NOT_READ = """
    rule all:
        input: expand("{name}.out", name="chain one picked mixed words tidy param script body package".split())
    rule chain:
        input: "start.txt"
        output: "chain.out"
        shell: "cat $(cat $(cat {input})) >{output}"
    rule one:
        output: "one.out"
        shell: "d=me; cat ${{d}}ta/a.tsv table.csv >{output}"
    rule picked:
        output: "picked.out"
        shell: "n=a; cat meta/$n.tsv >{output}"
    rule mixed:
        output: "mixed.out"
        shell: "for n in 1 2; do grep real sheets/$n.tsv; done >{output}"
    rule words:
        output: "words.out"
        shell:
            "echo Processing data now | tee {output}; rm -rf ../sibling; ls data >>{output}; "
            "stat -c %s large.bin >>{output}; [ -f flag.txt ] && echo flag >>{output} # see notes.csv"
    rule tidy:
        output: "tidy.out"
        shell: "d=ol; rm -r ${{d}}d; touch {output}"
    rule param:
        output: "param.out"
        params: sheet={"id": "a", "fastq": "reads.fq.gz"}, unused="data"
        shell: "echo {params.sheet[id]} >{output}"
    rule script:
        output: "script.out"
        params: sheet={"table": "table.csv", "fastq": "reads.fq.gz"}, unused="notes.csv"
        script: "scripts/step.py"
    rule body:
        output: "body.out"
        params: unused="notes.csv"
        run:
            print("Processing data now")
            shell("touch {output}")
    rule package:
        output: "package.out"
        shell: "python scripts/tool.py >{output}"
"""
PRIVATE = (
    *("data/patients.csv", "../sibling/a.txt", "meta/b.tsv", "meta/a.old", "table.csv.bak"),
    *("reads.fq.gz", "notes.csv", "flag.txt", "scripts/fetch.py", "../outside/letter.txt"),
    *("scripts/lib/cohort.csv", "scripts/lib/local.py", "untracked.txt", "old/a.vcf"),
    "sheets/patients.tsv",
)


def write_what_is_not_read(project):
    project.write(
        NOT_READ,
        {
            "start.txt": "links/second.txt",
            "links/second.txt": "links/third.txt",
            "links/third.txt": "end",
            "meta/a.tsv": "a",
            "sheets/1.tsv": "real",
            "sheets/2.tsv": "real",
            "table.csv": "table",
            "scripts/step.py": '''
                """Try it on notes.csv."""
                table = snakemake.params.sheet["table"]  # not flag.txt
                open(snakemake.output[0], "w").write(open(table).read())
                ''',
            "scripts/tool.py": "import lib\nprint(lib.version)",
            "scripts/lib/__init__.py": "from ._version import version",
            "scripts/lib/_version.py": "version = 1",
        }
        | {name: f"# {HUSH} {name}" for name in PRIVATE},
    )
    with (project / "large.bin").open("wb") as large:
        large.truncate(200_000_000)
    (project / "linked").symlink_to("../outside")
    ignored = "data", "meta", "*.csv*", "*.gz", "fetch.py", "local.py", "_version.py", "patients.*"
    project.track("Snakefile", "linked", "start.txt", "scripts", "sheets", ignored=ignored)


def test_what_no_job_reads_stays_at_home(project):
    write_what_is_not_read(project)
    with Watch(project, HUSH) as watch:
        output = project.run()
    assert watch.contents == []
    results = {file.stem: file.read_text() for file in project.folder.glob("*.out")}
    assert results == {"chain": "end", "one": "atable", "param": "a\n", "script": "table"} | {
        "words": "Processing data now\npatients.csv\n200000000\nflag\n",
        "picked": "a",
        "mixed": "real\nreal\n",
        "tidy": "",
        "body": "",
        "package": "1\n",
    }
    counts = tries(project, *results)
    assert counts == dict.fromkeys(results, 1) | {"chain": 3, "one": 2, "picked": 2, "mixed": 2}
    assert sorted(re.findall("Rule .* also gets .*", output)) == [
        "Rule chain also gets 2 files (18 bytes) that it does not declare: links/second.txt, links/third.txt.",
        "Rule mixed also gets 2 files (8 bytes) that it does not declare: sheets/1.tsv, sheets/2.tsv.",
        "Rule one also gets 2 files (6 bytes) that it does not declare: table.csv, meta/a.tsv.",
        "Rule picked also gets 1 file (1 byte) that it does not declare: meta/a.tsv.",
        "Rule script also gets 1 file (5 bytes) that it does not declare: table.csv.",
    ]


def test_a_dag_gets_the_folders_that_it_uses_as_paths_and_no_others(project):
    write_what_is_not_read(project)
    project.write(
        NOT_READ
        + """
    rule paths:
        output: "paths.out"
        params: db="db"
        shell: "cd ref; cat * >../{output}; cd ..; s=1; cat raw/$s.txt $(find {params.db} -type f) >>{output}"
    rule later:
        input: "paths.out", "words.out", "param.out", "script.out", "body.out", "package.out"
        output: "later.out"
        shell: "cp paths.out {output}"
        """,
        {"ref/a": "a", "raw/1.txt": "1", "db/deep/b": "b", "raw/consent.pdf": HUSH},
    )
    with Watch(project, HUSH) as watch:
        output = project.run("later.out", "--condorssh-detach")
        wait_for(lambda: not project.queue(), "the DAG's end", seconds=200)
        count = len(project.ads())
        assert "Rule paths also gets 3 files (3 bytes)" in output
        output = project.run("later.out")
    assert ((project / "later.out").read_text(), watch.contents) == ("a1b", [])
    assert len(project.ads()) == count, output


def test_real_reads_earn_the_files_that_go_with_them(project):
    thirty = range(30)
    project.write(
        """
        SAMPLES = {f"s{n}": f"run/x{7 * n}.fq" for n in range(12)}
        rule all:
            input: "sheet.out", "folder.out", "listed.out", "prefix.out", "series.out", expand("{rule}/{s}", rule=["param", "row"], s=SAMPLES)
        rule sheet:
            output: "sheet.out"
            shell: "n=shee; for f in $(cut -d, -f2 ${{n}}t.csv | grep txt); do grep real $f; done >{output}"
        rule folder:
            output: "folder.out"
            shell: "for n in $(seq 0 29); do grep real parts/$n.tsv; done >{output}"
        rule listed:
            output: "listed.out"
            shell: "d=pile; for f in ${{d}}s/*.json; do grep real $f; done >{output}"
        rule series:
            output: "series.out"
            shell: "d=serie; for n in $(seq 0 29); do grep real ${{d}}s/$n.csv; done >{output}"
        rule prefix:
            output: "prefix.out"
            shell: "p=geno/cohort; for e in bed bim fam; do grep real $p.$e; done >{output}"
        rule param:
            output: "param/{s}"
            params: reads=lambda wildcards: SAMPLES[wildcards.s]
            resources: pack=1
            script: "indirect.sh"
        rule row:
            input: "samples.tsv"
            output: "row/{s}"
            resources: pack=1
            shell: "cat $(grep -w {wildcards.s} {input} | cut -f2) >{output}"
        """,
        {
            "sheet.csv": "id,file\n" + "".join(f"{n},raw/{n}/reads.txt\n" for n in thirty),
            "samples.tsv": "".join(f"s{n}\trun/x{7 * n}.fq\n" for n in range(12)),
            "indirect.sh": 'n=snakemake_par; n="${n}ams[reads]"; cat "${!n}" >"${snakemake_output[0]}"',
        }
        | {f"run/x{7 * n}.fq": str(n) for n in range(12)}
        | {name.format(n): "real\n" for name in ("raw/{}/reads.txt", "parts/{}.tsv", "piles/{}.json", "series/{}.csv") for n in thirty}
        | {f"geno/cohort.{ending}": "real\n" for ending in ("bed", "bim", "fam")}
        | dict.fromkeys(("raw/0/consent.txt", "parts/a.xlsx", "piles/a.txt", "geno/b.bed", "run/y.fq"), HUSH)
        | {"parts/aws.tsv": f"AWSSecretKey={HUSH}", "piles/deeper/a.json": HUSH},
    )  # fmt: skip
    project.track("Snakefile", ignored=["*/", "*.csv"])
    with Watch(project, HUSH) as watch:
        project.compare()
    assert watch.contents == []
    counts = tries(project, "sheet", "folder", "listed", "prefix", "series", "param", "row")
    # Only the five scouts can have gone without their own.
    assert max(counts.pop("param"), counts.pop("row")) <= 12 + 5
    assert counts == {"sheet": 3, "folder": 2, "listed": 2, "prefix": 2, "series": 6}

    before = len(project.ads())
    project.run("--forcerun", "sheet", "folder", "listed", "prefix")
    assert len(project.ads()) == before + 4


def test_a_job_that_declares_a_whole_large_folder_runs_once(project):
    project.write(
        """
        rule join:
            input: expand("data/{n}", n=range(3100))
            output: "out.txt"
            shell: "cat data/[0-9]* | wc -c >{output}; ls data | tail -n 1 >>{output}"
        """,
        {f"data/{n}": "x" for n in range(3100)} | {"data/readme": "about"},
    )
    project.run()
    assert ((project / "out.txt").read_text(), len(project.ads())) == ("3100\nreadme\n", 1)


def test_no_job_is_adopted_with_names_that_have_changed(project):
    project.write(
        f"""
        rule all:
            input: "named.out", "computed.out", "tested.out", "other.out"
        rule named:
            output: "named.out"
            resources: {GATED}
            shell: "ls data >{{output}}"
        rule computed:
            output: "computed.out"
            resources: {GATED}
            shell: "d=mo; ls ${{{{d}}}}re >{{output}}"
        rule tested:
            output: "tested.out"
            resources: {GATED}
            shell: "if [ -e flag ]; then echo yes; fi >{{output}}"
        rule other:
            output: "other.out"
            resources: {GATED}
            shell: "d=sa; ls ${{{{d}}}}me >{{output}}"
        """,
        dict.fromkeys(("data/a", "more/a", "more/b", "same/a"), "x"),
    )
    with project.start() as snakemake:
        snakemake.await_text(" is job ", 4)
        snakemake.kill()
    project.write(files={"data/b": "x", "flag": "x", "same/a": "edited"})
    (project / "more/b").unlink()
    with project.start() as snakemake:
        snakemake.await_text("other adopts job")
        wait_for(lambda: project.let_go(strict=False) or snakemake.poll() is not None, "the end")
    results = {file.stem: file.read_text() for file in project.folder.glob("*.out")}
    assert results == {"named": "a\nb\n", "computed": "a\n", "tested": "yes\n", "other": "a\n"}
    assert tries(project, *results) == dict.fromkeys(results, 2) | {"other": 1}


def test_lines_that_jobs_add_to_a_shared_file_are_never_lost_in_silence(project):
    lines = {
        "new": "echo {wildcards.s} >>res/summary.tsv",
        "same": "echo done >>res/count.txt",
        "top": "echo {wildcards.s} >>top.tsv",
        "old": "echo {wildcards.s} | tee -a res/old.tsv",
        "opaque": "echo {wildcards.s} | dd of=res/db.txt oflag=append conv=notrunc",
        "scratch": "echo {wildcards.s} >res/tmp.txt; cat res/tmp.txt >>{output}",
        "logfc": "echo {wildcards.s} >>res/log_fc.tsv",
        "longer": "seq 5 >nums.txt; cat nums.txt",
        "log": "echo {wildcards.s} >>res/all.log",
    }
    rules = "".join(
        f'rule {name}:\n output: touch("res/{name}.{{s}}.ok")\n shell: "{line}"\n'
        for name, line in lines.items()
    )
    target = (
        f'rule all:\n input: expand("res/{{name}}.{{s}}.ok", name={list(lines)}, s=["a", "b"])\n'
    )
    project.write(target + rules, {"res/old.tsv": "header\n", "nums.txt": "1\n"})
    output = project.run("--keep-going", succeeds=False)
    failed = dict(re.findall(r"Rule (\w+) \(s=.\) adds to (\S+), which is not its output", output))
    assert failed == {"new": "res/summary.tsv", "same": "res/count.txt", "top": "top.tsv"} | {
        "old": "res/old.tsv",
        "opaque": "res/db.txt",
        "logfc": "res/log_fc.tsv",
    }, output
    assert set(re.findall(r"Error in rule (\w+)", output)) == set(failed)
    assert (project / "res/old.tsv").read_text() == "header\n"

    project.run("res/old.a.ok", "--set-resources", "old:leave_out=res/old.tsv")
