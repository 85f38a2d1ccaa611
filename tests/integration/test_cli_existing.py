"""`submit-existing`, with `status`, `logs` and `pull` on its jobs."""

from pathlib import Path

import pytest

from support.cli import condorctl, enter_project, tree, write

COMMON = "request_memory = 100\nrequest_disk = 10MB\nshould_transfer_files = YES\n"


@pytest.fixture(autouse=True)
def workdir(pool, tmp_path, monkeypatch):
    attributes = {"Production": True}
    return enter_project(pool, tmp_path / "a", monkeypatch, extra_submit_attributes=attributes)


def test_a_remote_file_runs_as_it_is(pool):
    text = f"executable = go.sh\ntransfer_input_files = in.txt\noutput = o.txt\n{COMMON}queue\n"
    script = "#!/bin/sh\ncat in.txt; cp in.txt 'new one'; cp in.txt same\n"
    folder = pool.path("/home/alice/my fit")
    write(folder, {"job.sub": text, "go.sh": script, "in.txt": "hi\n", "old": "", "bad.sub": "x y"})
    pool.admin("chown -R alice '/home/alice/my fit'")
    cluster = condorctl("submit-existing", "~/my fit/job.sub").stdout.strip()
    assert "succeeded" in condorctl("status", cluster).stdout
    assert "Production" not in (pool.queue() + pool.history(f"ClusterId == {cluster}"))[-1]
    assert condorctl("logs", cluster).stdout == "hi\n"
    for _ in range(2):
        condorctl("pull", cluster)
        assert tree(f"runs/job-{cluster}") == ["new one", "o.txt", "same"]
    assert Path(f"runs/job-{cluster}/same").read_text() == "hi\n"
    assert "submit-existing" in condorctl("resubmit", cluster, check=False).stderr

    condorctl("clean")
    assert (folder / "job.sub").read_text() == text and (folder / "new one").exists()
    for name, message in (("bad.sub", "HTCondor refused bad.sub"), ("none.sub", "--upload")):
        done = condorctl("submit-existing", f"/home/alice/my fit/{name}", check=False)
        assert done.returncode == 3 and message in done.stderr


def test_upload_sends_what_the_file_names(pool, workdir):
    text = """include : common.inc
        program = go.sh
        executable = $(program)
        arguments = $(sample)
        initialdir = run_$(sample)
        transfer_input_files = ../../data/$(sample).txt
        transfer_output_files = r.txt, plots
        transfer_output_remaps = "r.txt = ../results/$(sample).txt"
        error = logs/$(Cluster).err
        log = ../events/all.log
        log_xml = true
        queue sample from samples.txt
        """
    script = '#!/bin/sh\ncp "$1.txt" r.txt; mkdir plots; echo >plots/p; [ "$1" = a ]\n'
    files = {"job.sub": text, "common.inc": COMMON, "go.sh": script, "samples.txt": "a\nb\n"}
    data = {"../data/a.txt": "A", "../data/unused.txt": "", "run_a/private": "", "run_b/old": ""}
    write(Path(), files | data)
    missing = condorctl("submit-existing", "--upload", "job.sub", check=False)
    assert missing.returncode == 3 and "b.txt, which does not exist" in missing.stderr

    write(Path(), {"../data/b.txt": "B"})
    cluster = condorctl("submit-existing", "--upload", "job.sub").stdout.strip()
    status = condorctl("status", cluster, check=False)
    assert status.returncode == 1 and f"exit code 1 (job {cluster}.1)" in status.stdout
    assert not [path for name in ("unused.txt", "private") for path in workdir.rglob(name)]
    condorctl("pull", cluster, "--local-out", "out")
    own = [f"run_{name}/{file}" for name in "ab" for file in (f"logs/{cluster}.err", "plots/p")]
    assert tree("out") == ["events/all.log", "results/a.txt", "results/b.txt", *own]
    assert Path("out/results/b.txt").read_text() == "B"
    condorctl("clean")
    assert tree(workdir) == ["format"]


def test_upload_starts_where_condor_submit_would_and_makes_the_initial_folders(workdir):
    text = f"""executable = bin/go.sh
        initialdir = jobs/run_$(Process)
        transfer_input_files = ../../data.txt
        {COMMON}queue 2
        """
    script = "#!/bin/sh\ncp data.txt copy\n"
    write(Path(), {"condor/job.sub": text, "bin/go.sh": script, "data.txt": "top"})
    write(Path("own"), {"job.sub": text.replace("go.sh", "own.sh"), "bin/own.sh": script})
    missing = condorctl("submit-existing", "--upload", "own/job.sub", check=False)
    assert missing.returncode == 3 and "own/data.txt, which does not exist" in missing.stderr
    assert "/runs/" not in missing.stderr

    write(Path("own"), {"data.txt": "own"})
    for file, contents in ("condor/job.sub", "top"), ("own/job.sub", "own"):
        condorctl("submit-existing", "--upload", file)
        condorctl("status")
        condorctl("pull", "--local-out", f"out-{contents}")
        assert tree(f"out-{contents}") == ["jobs/run_0/copy", "jobs/run_1/copy"]
        assert Path(f"out-{contents}/jobs/run_1/copy").read_text() == contents


def test_a_link_that_leaves_the_results_is_skipped(pool):
    text = f"executable = /bin/true\noutput = o\ntransfer_output_files = d\n{COMMON}queue\n"
    write(pool.path("/home/alice/links"), {"job.sub": text.replace("/bin/true", "go.sh")})
    write(pool.path("/home/alice/links"), {"go.sh": "#!/bin/sh\nmkdir d; echo 1 >d/f\n"})
    pool.admin("chown -R alice /home/alice/links")
    cluster = condorctl("submit-existing", "links/job.sub").stdout.strip()
    condorctl("status", cluster)
    # As a job on a shared filesystem could leave them.
    pool.shell("cd links/d; ln -s f near; ln -s ../../.ssh/authorized_keys far")
    done = condorctl("pull", cluster, "--local-out", "out")
    assert tree("out") == ["d/f", "d/near", "o"] and "Skipped d/far" in done.stderr


def test_upload_has_the_laptops_values_of_the_variables_that_the_file_names():
    text = f"""include : $ENV(TAG).inc
        executable = go.sh
        arguments = $ENV(TAG) $ENV(UNSET:default)
        transfer_input_files = $ENV(TAG).txt
        getenv = SEED
        output = o
        {COMMON}queue
        """
    script = '#!/bin/sh\necho "$* $(cat v2.txt) $SEED ${UNASKED:-none}"\n'
    files = {"job.sub": text, "go.sh": script, "v2.txt": "data"}
    write(Path(), files | {"v2.inc": 'MY.Note = "$ENV(NOTE)"\n'})
    variables = {"TAG": "v2", "SEED": "it's $(42)", "UNASKED": "secret"}
    unset = condorctl("submit-existing", "--upload", "job.sub", env=variables, check=False)
    assert unset.returncode == 3 and "$ENV(NOTE), which is not set" in unset.stderr
    secret = variables | {"NOTE": "https://ada:hush@db.test"}
    shown = condorctl("submit-existing", "--upload", "job.sub", env=secret, check=False).stderr
    assert "NOTE, which looks like a secret" in shown and "hush" not in shown
    done = condorctl("submit-existing", "--upload", "job.sub", env=variables | {"NOTE": "a"})
    condorctl("status", done.stdout.strip())
    assert condorctl("logs", done.stdout.strip()).stdout == "v2 default data it's $(42) none\n"
