"""`condorssh://` files, which stay on the access point."""

import hashlib
import os
import shlex

import pytest

from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.pool_files import catalog as catalog_module
from condorctl_core.remote.pool_files.catalog import Catalog
from support.pool import wait_for

MB = 2**20


class Home:
    """A folder in alice's home on the access point."""

    def __init__(self, pool, name):
        self.pool, self.name = pool, name
        self.path, self.query = f"/home/alice/{name}", f"condorssh://{name}"
        self.here = pool.path(self.path)
        self.as_default = (
            "--default-storage-provider",
            "condorssh",
            "--default-storage-prefix",
            self.query,
        )
        pool.shell(f"mkdir {name}")

    def __truediv__(self, name):
        return self.here / name

    def shell(self, script):
        return self.pool.shell(f"cd {self.name} && {script}")


@pytest.fixture
def home(pool, tmp_path):
    yield (own := Home(pool, f"data-{tmp_path.name}"))
    pool.admin(f"rm -rf {own.path}")


@pytest.mark.slow
def test_a_gigabyte_goes_through_two_rules_and_never_crosses_the_link(project, home):
    home.shell("head -c 1M /dev/urandom >seed; for n in $(seq 1024); do cat seed; done >large")
    project.write(
        f"""
        rule count:
            input: storage("{home.query}/longer")
            output: "count.txt"
            shell: "(wc -c <{{input}}; tail -c 4 {{input}}) >{{output}}"
        rule extend:
            input: storage("condorssh://{home.path}/large")
            output: storage("{home.query}/longer")
            shell: "echo end | cat {{input}} - >{{output}}"
        """
    )
    logins = project.pool.logins()
    with project.behind_proxy() as proxy:
        project.run()
        # The runner's Python takes 5 MB of that.
        assert proxy.bytes_up + proxy.bytes_down < 6 * MB
        assert project.pool.logins() - logins == 1
        assert "Nothing to be done" in project.run()
    assert (project / "count.txt").read_text() == f"{1024 * MB + 4}\nend\n"
    assert (home / "longer").stat().st_size == 1024 * MB + 4
    assert sum(file.stat().st_size for file in project.workdir.glob("store/*/*")) < 6 * MB


UNMODIFIED = """
    SAMPLES = glob_wildcards("data/{s}.txt").s
    rule all:
        input: "results/all.txt", "results/done", "results/local.txt", "results/scripted.txt"
    rule upper:
        input: "data/{s}.txt"
        output: temp("work/{s}.bam")
        log: "logs/{s}.log"
        shell: "tr a-z A-Z <{input:q} >{output:q}; echo {output:q} | tee {log:q} >{output:q}.bai"
    rule sort:
        input: "work/{s}.bam"
        output: directory("results/{s}")
        params: folder=lambda wildcards, output: os.path.dirname(output[0])
        shell: "mkdir -p {output:q}/empty; cp {input:q} {input:q}.bai {output:q}; echo {params.folder} >{output:q}/.in"
    rule merge:
        input: expand("results/{s}", s=sorted(SAMPLES))
        output: ensure(protected("results/all.txt"), non_empty=True)
        benchmark: "bench/merge.tsv"
        shell: "for each in {input:q}; do cat \\"$each\\"/*.bam*; done >results/all.txt"
    rule done:
        input: "results/all.txt"
        output: touch("results/done")
        params: first=lambda wildcards, input: open(input[0]).readline().strip()
        shell: "test {params.first} = ONE"
    rule scripted:
        input: "results/all.txt"
        output: "results/scripted.txt"
        script: "names.sh"
    rule here:
        localrule: True
        input: "results/all.txt", "results/a", "data/a.txt"
        output: "results/local.txt"
        shell: "cat {input[0]} {input[1]}/a.bam {input[2]} >{output}"
    ruleorder: merge > done > scripted > here > sort
    """
DATA = {
    "data/a.txt": "one\n",
    "data/it's $b.txt": "two\n",
    "names.sh": 'echo "${snakemake_input[0]}" >"${snakemake_output[0]}"',
}


def results(files, start=""):
    own = ((path.removeprefix(start), value) for path, value in files.items())
    return {
        path: value
        for path, value in own
        if path.startswith(("results/", "logs/")) and "_timestamp" not in path
    }


def test_as_the_default_it_keeps_an_unmodified_workflow_on_the_pool(project, home):
    project.write(UNMODIFIED, DATA)
    before = project.files()
    expected = results(project.files_of_a_local_run(), "project/")
    project.run(*home.as_default)
    assert results(project.files(home.here)) == expected
    assert project.files() == before
    assert sorted(file.name for file in (home / "work").iterdir()) == [
        "a.bam.bai",
        "it's $b.bam.bai",
    ]
    assert (home / "bench/merge.tsv").read_text().startswith("s\t")
    assert "Nothing to be done" in project.run(*home.as_default)

    (project / "data/a.txt").write_text("one\nmore\n")
    assert "all.txt is write-protected" in project.run(*home.as_default, succeeds=False)
    assert (home / "results/a/a.bam").read_text() == "ONE\nMORE\n"
    assert (project / "data/a.txt").exists()


def test_a_dag_leaves_its_results_on_the_pool_when_they_are_collected(project, home):
    home.shell("echo raw >in.txt")
    project.write(
        """
        rule third:
            input: "second", "in.txt"
            output: "third"
            shell: "cat second/copy in.txt >third"
        rule second:
            input: "first"
            output: directory("second")
            shell: "mkdir second; cp first second/copy"
        rule first:
            input: "in.txt"
            output: temp("first")
            shell: "tr a-z A-Z <in.txt >first"
        """,
        {"first": "left by a local run\n"},
    )
    with project.pool.configured("DAGMAN_USER_LOG_SCAN_INTERVAL = 1\n"):
        assert "Handed 3 jobs" in project.run("--condorssh-detach", "--forceall", *home.as_default)
        wait_for(lambda: not project.queue(), "the end of the DAG")
    home.shell("echo mine >third")
    assert project.run("--forceall", *home.as_default, verbose=True).count(" adopts job ") == 3
    [kept] = home.here.glob(".kept-*third")
    assert kept.read_text() == "mine\n"
    kept.unlink()
    assert sorted(file.name for file in home.here.iterdir()) == ["in.txt", "second", "third"]
    assert (home / "third").read_text() == "RAW\nraw\n"


def test_wildcards_indexes_checksums_failures_and_large_local_copies(project, home):
    home.shell(
        "mkdir -p in/x in/y; echo 1 >in/x/r.fa; echo 2 >in/y/r.fa; echo i >in/x/r.fa.fai; head -c 9M /dev/urandom >big"
    )
    sums = {name: hashlib.new(name, b"1\ni\n2\n").hexdigest() for name in ("sha256", "md5")}
    project.write(
        f"""
        storage: provider="condorssh"
        NAMES = glob_wildcards(storage("{home.query}/in/{{name}}/r.fa")).name
        rule both:
            input: storage(expand("{home.query}/in/{{name}}/r.fa", name=NAMES))
            output:
                ensure(storage("{home.query}/both"), sha256="{sums["sha256"]}"),
                ensure(storage("{home.query}/again"), md5="{sums["md5"]}"),
                storage("{home.query}/link"),
            shell: "cat {{input[0]}} {{input[0]}}.fai {{input[1]}} | tee {{output[0]}} >{{output[1]}}; ln -sr {{input[0]}} {{output[2]}}"
        rule here:
            localrule: True
            input: storage("{home.query}/big")
            output: storage("{home.query}/new/big")
            shell: "cp {{input}} {{output}}"
        rule bad:
            output: storage("{home.query}/bad")
            log: storage("{home.query}/bad.log")
            shell: "echo half >{{output}}; echo the reason >{{log}}; false"
        rule denied:
            output: storage("condorssh:///usr/denied")
            shell: "echo >{{output}}"
        """
    )
    project.run("both", "here")
    assert (home / "both").read_text() == "1\ni\n2\n"
    assert os.readlink(home / "link") == f"{home.path}/in/x/r.fa"
    assert (home / "new/big").read_bytes() == (home / "big").read_bytes()
    assert "Nothing to be done" in project.run("both", "here")

    assert "bad.log ends with:\n  the reason\n" in project.run("bad", succeeds=False)
    assert (home / "bad.log").exists()
    assert not (home / "bad").exists()
    assert "cannot be put in its place" in project.run("denied", succeeds=False)


@pytest.mark.lowest
def test_the_workflows_own_functions_see_what_they_read(project, home):
    home.shell("mkdir db; echo 1 >db/x; ln -s nowhere db/broken; head -c 5M /dev/urandom >large")
    project.write(
        """
        import glob
        def parts(wildcards):
            folder = checkpoints.split.get().output[0]
            return expand(f"{folder}/{{n}}.txt", n=sorted(glob_wildcards(f"{folder}/{{n}}.txt").n))
        rule gather:
            input: parts
            output: "gathered"
            shell: "cat /dev/null {input} >{output}"
        checkpoint split:
            output: directory("parts")
            shell: "mkdir {output}; echo 1 >{output}/1.txt; echo 2 >{output}/2.txt"
        rule listed:
            input: "db", "large"
            output: "listed"
            params: files=lambda wildcards, input: glob.glob(f"{input[0]}/x*")
            resources: mem_mb=lambda wildcards, input: 100 + int(input.size_mb)
            shell: "echo {params.files} {resources.mem_mb} >{output}"
        """
    )
    with project.behind_proxy() as proxy:
        project.run("gather", "listed", *home.as_default)
        assert proxy.bytes_down < MB
        assert "Nothing to be done" in project.run("gather", "listed", *home.as_default)
    assert (home / "gathered").read_text() == "1\n2\n"
    assert (home / "listed").read_text() == "db/x 105\n"
    assert (home / "db/x").exists()


def test_any_command_sees_the_laptops_sources_and_no_superseded_file(project, home):
    snakefile = 'rule a:\n input: "in"\n output: "out"\n shell: "cp in out; COMMAND"'
    project.write(snakefile.replace("COMMAND", "false"), {"in": "new", "out": "from git"})
    project.run("--forceall", *home.as_default, succeeds=False)
    assert "Missing output files" in project.run("--dry-run", *home.as_default, local=True)
    project.write(snakefile.replace("COMMAND", "true"))
    project.run(*home.as_default)
    assert ((home / "out").read_text(), (project / "out").read_text()) == ("new", "from git")

    home.shell("echo old >in; touch -d 2001-01-01 in")
    assert "newer here than on the pool" in project.run("--summary", *home.as_default, local=True)


def test_a_large_input_goes_by_the_staging_url(project, home, served):
    home.shell("head -c 2M /dev/zero >large; chmod 600 large; echo small >small")
    project.configure(staging=served.staging)
    project.write(
        f"""
        rule a:
            input: storage("{home.query}/large"), storage("{home.query}/small")
            output: "a"
            shell: "cat {{input}} | wc -c >a"
        """
    )
    project.run()
    home.shell("echo >>large")
    project.run()
    assert (project / "a").read_text() == f"{2 * MB + 7}\n"
    assert len(set(served.fetched)) == len(served.fetched) == 2, "a name for each version"
    assert list(served.root.iterdir()) == []
    assert (home / "large").stat().st_mode & 0o777 == 0o600


def test_an_input_below_shared_paths_is_read_in_place(project):
    project.configure(shared_paths=["/usr/share"])
    project.write(
        """
        rule a:
            input: storage("condorssh:///usr/share/common-licenses/GPL-3")
            output: "a"
            shell: "readlink {input} >a; head -n 1 {input} >>a"
        """
    )
    project.run()
    assert (project / "a").read_text().split()[:2] == ["/usr/share/common-licenses/GPL-3", "GNU"]
    # A file of the access point would travel as pool-0. The store has the list of programs.
    sent = [name for name in project.ads()[0]["TransferInput"].split(",") if "/store/" not in name]
    assert sent == ["manifest.tar", "condorssh-python.tar"]


@pytest.fixture
def catalog(pool):
    with AccessPoint(pool.config()) as access_point:
        catalog, call = Catalog(access_point), access_point.call
        catalog.absolute("")
        catalog.requests = []
        access_point.call = lambda script: catalog.requests.append(script) or call(script)
        yield catalog


def test_thousands_of_paths_take_a_few_requests(catalog, home):
    home.shell(
        "for s in $(seq 200); do mkdir -p $s/lane; for n in $(seq 10); do echo $s >$s/lane/$n; done; done"
    )
    sizes = {
        (s, n): catalog.facts(f"{home.path}/{s}/lane/{n}")
        for s in range(1, 301)
        for n in range(1, 12)
    }
    found = {key: facts.size for key, facts in sizes.items() if facts}
    assert found == {(s, n): len(f"{s}\n") for s in range(1, 201) for n in range(1, 11)}
    assert len(catalog.requests) == 3


def test_the_catalog_is_right_about_awkward_folders(catalog, home, monkeypatch):
    monkeypatch.setattr(catalog_module, "MAX_LISTED", 30)
    names = ["*", "a b", "line\nend", ".hidden", "..dots", "-rf", "$(id)"]
    quoted = shlex.join(names)
    home.shell(
        f'for d in {quoted} closed many; do mkdir -- "$d"; (cd -- "./$d" && touch -- {quoted}); done; '
        "chmod 311 closed; cd many; touch $(seq 50); ln -s nowhere broken"
    )
    for folder in [*names, "closed", "many"]:
        for name in names:
            assert catalog.facts(f"{home.path}/{folder}/{name}"), (folder, name)
        assert catalog.facts(f"{home.path}/{folder}/broken") is None
    catalog.remove([f"{home.path}/*"])
    assert catalog.facts(f"{home.path}/*/a b") is None
    assert len(os.listdir(home.here)) == len(names) + 1
