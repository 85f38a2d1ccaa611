"""Commands and calls from Windows, on the real pool."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

from support import cli, windows
from support.cli import tree, write
from support.pool import wait_for
from support.software import distribution_files, share_software_cache

CONDORCTL = f"{windows.VENV}\\Scripts\\condorctl-core.exe"
PYTHON = f"{windows.VENV}\\Scripts\\python.exe"

SCIENCE = {
    "model/__init__.py": "",
    "model/fit.py": """
from pathlib import Path
import numpy as np
SCALE = float((Path(__file__).parent / "scale.txt").read_text())
def fit(file, seed):
    noise = np.random.default_rng(seed).integers(100, size=3)
    return float(np.loadtxt(file) @ noise * SCALE)
""",
    "model/scale.txt": "0.5",
    "data/a.txt": "1 2 3",
    "data/é.txt": "4 5 6",
    "train.py": """
import json, sys
import numpy as np
from model.fit import fit
score = fit(sys.argv[1], int(sys.argv[2]))
np.save("weights.npy", np.arange(3) * score)
json.dump({"score": score}, open("metrics.json", "w"))
""",
    "calls.py": """
import glob, json
from condorctl_core import CondorExecutor
from model.fit import fit
if __name__ == "__main__":
    files = sorted(glob.glob("data/*.txt"))
    with CondorExecutor() as executor:
        print(json.dumps(list(executor.map(fit, files * 3, range(6)))))
""",
}


def with_crlf(files):
    return {name: text.replace("\n", "\r\n") for name, text in files.items()}


def results_in(folder):
    names = (name for name in tree(folder) if "job-" not in name and "sweep-" not in name)
    return {name: (folder / name).read_bytes() for name in names}


def test_a_first_day_gives_what_linux_gives(folder, pool, tmp_path):
    write(folder, with_crlf(SCIENCE))
    (folder / "condorctl.yaml").unlink()
    login = "--host", "127.0.0.1", "--port", pool.port, "--username", "alice"
    windows.condorctl("init", *login, "--key-file", "~\\.ssh\\id_ed25519", cwd=folder)
    windows.condorctl("check", "--gpu", cwd=folder)
    sweep = "--grid", "name=a,é", "--grid", "seed=1,2", "--"
    windows.condorctl("submit", ".\\train.py", *sweep, "data\\{name}.txt", "{seed}", cwd=folder)
    windows.condorctl("status", cwd=folder)
    windows.condorctl("pull", "--local-out", "out\\first", cwd=folder)
    mapped = windows.python("calls.py", cwd=folder).stdout
    for command in "queue", "status", "logs", "report", "clean":
        windows.condorctl(command, *["train"] * (command == "logs"), cwd=folder)

    share_software_cache()
    linux = tmp_path / "linux"
    write(linux, SCIENCE)
    pool.write_config(linux / "condorctl.yaml")
    sweep = "train.py", "--local-out", "out", *sweep, "data/{name}.txt", "{seed}"
    cli.condorctl("run", *sweep, cwd=linux, timeout=280)
    assert results_in(folder / "out" / "first") == results_in(linux / "out")
    assert len(results_in(linux / "out")) >= 8
    assert mapped == subprocess.check_output([sys.executable, "calls.py"], cwd=linux, text=True)


def test_paths_as_they_are_typed_and_scripts_as_they_are_saved(folder):
    script = """\ufeff#!/bin/bash
set -e
mkdir -p res
cat "$1" "${2#--far=}" "$Sheet" far.txt >res/a.txt
tools/helper.sh >>res/a.txt
"tools/$(echo late)r" >>res/a.txt
printf '%s|%s\\n' "$3" "$USERPROFILE$OS" >>res/a.txt
touch res/b.txt
"""
    files = {"job.sh": script, "tools/helper.sh": "echo helper\n"}
    write(folder, with_crlf(files | {"tools/later": "#!/bin/sh\necho later\n"}))
    write(folder, {"data/1.txt": "one\n", "data/sheet.csv": "é\n".encode("cp1252")})
    write(windows.here("C:\\elsewhere"), {"2.txt": "two\n", "far.txt": "far\n"})
    windows.condorctl(
        *("run", "D:\\my project\\job.sh", "--input", "c:\\elsewhere\\far.txt"),
        *("--output", "res\\a.txt", "--local-out", "C:\\elsewhere\\out", "--"),
        *("data\\1.txt", "--far=C:\\elsewhere\\2.txt", "\\d+\\.x"),
        cwd=folder,
        env={"SHEET": "D:\\my project\\data\\sheet.csv"},
    )
    out = windows.here("C:\\elsewhere\\out")
    assert results_in(out) == {"res/a.txt": b"one\ntwo\n\xe9\nfar\nhelper\nlater\n\\d+\\.x|\n"}


def test_an_edit_that_keeps_size_and_time_is_sent(folder):
    write(folder, {"job.sh": "cat in.txt >copy.txt\n", "in.txt": "old"})
    before = (folder / "in.txt").stat()
    for text in "old", "new":
        (folder / "in.txt").write_text(text)
        os.utime(folder / "in.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
        windows.condorctl("run", "job.sh", "--local-out", text, cwd=folder)
        assert results_in(folder / text) == {"copy.txt": text.encode()}


def test_an_editable_package_and_a_wheels_program(folder, request):
    site = windows.here(windows.VENV) / "Lib" / "site-packages"
    origin = {"url": "file:///C:/elsewhere/tool", "dir_info": {"editable": True}}
    info = {"direct_url.json": json.dumps(origin)}
    pointer = {"__editable__.tool.pth": "C:\\elsewhere\\tool\\src\r\n"}
    write(site, distribution_files("tool", pointer, info=info))
    request.addfinalizer(partial(shutil.rmtree, site / "tool-1.0.dist-info"))
    request.addfinalizer((site / "__editable__.tool.pth").unlink)
    write(windows.here("C:\\elsewhere\\tool"), {"src/tool/__init__.py": "ANSWER = 42"})
    script = "python -c 'import tool, numpy; print(tool.ANSWER)' >a\nnumpy-config --version >b\n"
    write(folder, {"job.sh": script})
    windows.condorctl("run", "job.sh", "--local-out", "out", cwd=folder)
    version = windows.python("-c", "import numpy; print(numpy.__version__)").stdout
    assert results_in(folder / "out") == {"a": b"42\n", "b": version.encode()}


def test_links_odd_names_and_the_other_commands(folder, pool):
    script = "echo big >A.txt; echo small >a.txt; echo aux >aux.txt; ln -s a.txt link; ln -s / far"
    submit_file = "executable = job.sh\noutput = said\nshould_transfer_files = yes\nqueue\n"
    files = {
        "job.sh": f"#!/bin/sh\n{script}; chmod 444 a.txt; echo hello\n",
        "job.sub": submit_file,
    }
    write(folder, with_crlf(files))
    windows.condorctl("run", "job.sh", "--local-out", "out", cwd=folder)
    contents = sorted(results_in(folder / "out").values())
    assert contents == [b"aux\n", b"big\n", b"small\n", b"small\n"]

    write(
        folder, {"job.sub": submit_file.replace("job.sh", "hi.sh"), "hi.sh": "#!/bin/sh\r\necho hi"}
    )
    cluster = windows.condorctl("submit-existing", "job.sub", "--upload", cwd=folder).stdout.strip()
    windows.condorctl("status", cluster, cwd=folder)
    windows.condorctl("pull", cluster, "--local-out", "existing", cwd=folder)
    assert b"hi\n" in results_in(folder / "existing").values()

    write(folder, {"stay.sh": "touch ready; sleep 1000"})
    windows.condorctl("submit", "stay.sh", cwd=folder)
    wait_for(lambda: pool.queue("JobStatus == 2"))
    assert "/d/my project" in windows.condorctl("shell", "stay", "--", "pwd", cwd=folder).stdout
    for command in "why", "logs", "rm", "resubmit", "rm":
        windows.condorctl(command, "stay", cwd=folder)


def test_an_open_file_holds_up_no_other_result(folder):
    write(folder, {"job.sh": "echo new | tee a.csv b.csv", "out/a.csv": "old"})
    job = windows.condorctl("submit", "job.sh", cwd=folder).stdout.strip()
    write(folder, {f"out/job-{job}.0.out": "so far"})
    windows.condorctl("status", cwd=folder)
    pull = [CONDORCTL, "pull", "--local-out", "out"]
    opening = f"with open('out/a.csv'), open('out/job-{job}.0.out')"
    holding = f"import subprocess\n{opening}: subprocess.run({pull})"
    assert "has it open" in windows.python("-c", holding, cwd=folder).stderr
    assert results_in(folder / "out") == {"a.csv": b"old", "b.csv": b"new\n"}
    windows.run(*pull, cwd=folder)
    assert (folder / "out" / "a.csv").read_text() == "new\n"
    assert (folder / "out" / f"job-{job}.0.out").read_text() == "new\n"


def test_code_or_a_sheet_with_a_windows_path_is_refused(folder):
    write(folder, {"data/1.txt": "one"})
    for path in 'r"data\\*.txt"', '"D:/my project/data"':
        write(folder, {"job.py": f"import glob\nprint(glob.glob({path}))\n"})
        done = windows.condorctl("submit", "job.py", "--dry-run", cwd=folder, check=False)
        assert "means nothing on a Linux node" in done.stderr
    # On Windows itself, none of these would be missing.
    paths = ["data\\1.txt", "D:\\my project\\data\\1.txt", "d:/my project/data/new.txt"]
    write(folder, {f"{number}.csv": f"é,{path}\r\n" for number, path in enumerate(paths)})
    write(folder, {"3.csv": "C:\\windows\\notepad.exe,C:\\Users\\bob\\a.txt,D:\\x,data/1.txt"})
    script = """
from condorctl_core import CondorExecutor
def read(name):
    return open(name).read()
for number in range(4):
    try:
        with CondorExecutor() as executor:
            print(executor.submit(read, f"{number}.csv").result())
    except Exception as error:
        print(error)
"""
    write(folder, {"calls.py": script})
    (folder / "3.csv").chmod(0o444)
    *refusals, text = windows.python("calls.py", cwd=folder).stdout.splitlines()
    for refusal, path in zip(refusals, paths, strict=True):
        assert f"has the path {path}, which" in refusal
    assert text == (folder / "3.csv").read_text()


def test_paths_among_the_values_of_calls(folder):
    script = r"""
import os
from os.path import join
from pathlib import Path
from condorctl_core import CondorExecutor

HERE = os.path.dirname(os.path.abspath(__file__))
os.environ["TABLE"] = join(HERE, "data", "1.txt")

def read(name):
    return open(name).read(), name

def others():
    Path("res").mkdir()
    Path("res", "out.txt").write_text("made")
    return open(join(HERE, "data", "1.txt")).read(), open(os.environ["TABLE"]).read(), Path.cwd()

with CondorExecutor() as executor:
    paths = [Path("data", "1.txt"), Path("data", "1.txt").absolute(), join(HERE, "data", "1.txt")]
    paths += [r"C:\elsewhere\1.txt", Path(r"C:\elsewhere\1.txt")]
    texts = [r"\d+\.x", r"C:\Windows\notepad.exe", "/c/en/dog", r"a\b"]
    reading, echoing = executor.map(read, paths), executor.map(str, texts)
    more = executor.submit(others)
    assert (found := list(reading)) == [("one", path) for path in paths], found
    assert (found := list(echoing)) == texts, found
    assert more.result() == ("one", "one", Path.cwd()), more.result()
"""
    write(folder, {"calls.py": script, "data/1.txt": "one"})
    write(windows.here("C:\\elsewhere"), {"1.txt": "one"})
    windows.python("calls.py", cwd=folder)
    assert (folder / "res" / "out.txt").read_text() == "made"


def test_a_call_gets_a_file_that_it_lacked_and_no_secret(folder):
    script = """
from condorctl_core import CondorExecutor
def read(backwards):
    return open(backwards[::-1].replace("_", ".")).read()
with CondorExecutor() as executor:
    print(executor.submit(read, "txt_1/atad").result())
    print(executor.submit(read, "vne_").exception())
"""
    write(folder, {"calls.py": script, "data/1.txt": "one", ".env": "KEY=hunter2"})
    first, second = windows.python("calls.py", cwd=folder).stdout.split("\n", 1)
    assert (first, ".env" in second, "hunter2" in second) == ("one", True, False)


def test_a_job_gets_a_file_from_the_home_folder_but_none_from_appdata(folder):
    login = "AppData/Roaming/tool/account.txt"
    write(windows.HOME, {"notes/plain.txt": "plain", login: "hunter2"})
    write(folder, {"plain.sh": "cat ~/notes/plain.txt >a\n", "login.sh": f"cat ~/{login} >a\n"})
    windows.condorctl("run", "plain.sh", "--local-out", "plain", cwd=folder)
    assert results_in(folder / "plain") == {"a": b"plain"}
    done = windows.condorctl("run", "login.sh", "--local-out", "login", cwd=folder, check=False)
    assert (done.returncode, "account.txt" in done.stdout) == (1, True), done.stdout + done.stderr


def test_a_conda_environment_gets_a_twin_with_its_edits(folder, request):
    script = (
        "import numpy.matlib, sys\nprint(numpy.__version__, sys.version_info[:2], numpy.ADDED)\n"
    )
    write(folder, {"job.py": script})
    edited = windows.here(windows.CONDA) / "Lib/site-packages/numpy/matlib.py"
    original = edited.read_bytes()
    request.addfinalizer(lambda: edited.write_bytes(original))
    # The file is a hard link into the cache of packages.
    edited.unlink()
    edited.write_bytes(original + b"np.ADDED = 1\n")
    here = windows.python("job.py", cwd=folder, active=windows.CONDA).stdout
    windows.condorctl("run", "job.py", "--local-out", "out", cwd=folder, active=windows.CONDA)
    assert [file.read_text() for file in folder.glob("out/*.out")] == [here]


@pytest.mark.parametrize("command", [(CONDORCTL, "run", "job.sh"), (PYTHON, "calls.py")])
def test_ctrl_c_ends_the_wait_for_a_job(folder, pool, command):
    script = (
        "import time\nfrom concurrent.futures import wait\n"
        "from condorctl_core import CondorExecutor\n"
        "with CondorExecutor() as executor:\n    wait([executor.submit(time.sleep, 1000)])\n"
    )
    write(folder, {"job.sh": "sleep 1000\n", "calls.py": script})
    with windows.console(*command, cwd=folder) as console:
        wait_for(lambda: windows.drain(console) and pool.queue("JobStatus == 2"), seconds=200)
        console.sendintr()
    # As on Linux, a command leaves its job running, and an executor removes its calls.
    if PYTHON in command:
        wait_for(lambda: not pool.queue())
    else:
        assert (console.exitstatus, len(pool.queue())) == (130, 1)
