"""What a script has set up reaches its calls. tests/unit/test_script_state.py has the details."""

import os
import subprocess
import sys

SCRIPT = """
import logging, os, random, sys
from condorctl_core import CondorExecutor
import cfg, plugins
os.environ.update({"seiceps"[::-1]: "cat", "OMP_NUM_THREADS": "3", "NEKOT_A"[::-1]: "t0ps3cret", "B_TOKEN": "all0wed"})
logging.basicConfig(level=logging.INFO, format="<%(message)s>", handlers=[logging.StreamHandler(sys.stdout), logging.FileHandler("run.log")])
logging.getLogger("paramiko").setLevel(logging.ERROR)
random.seed(0)
cfg.DATA, cfg.KEY = os.path.abspath("../far.txt"), os.environ["B_TOKEN"]
def start(name):
    global NAME
    NAME = name
def call(_):
    logging.info("called")
    variables = sorted(set(os.environ.values()) & {"cat", "t0ps" + "3cret"}), os.environ["OMP_NUM_THREADS"]
    return (NAME, cfg.LR, open(cfg.DATA).read(), cfg.MODELS["tree"](), cfg.KEY, *variables), random.random()
with CondorExecutor(initializer=start, initargs=["net"], env="B_TOKEN", pack=9) as executor:
    futures = [executor.submit(call, 0), executor.submit(call, 0)]
    cfg.LR = 2
    futures.append(executor.submit(call, 0))
values, numbers = zip(*(future.result() for future in futures))
assert values == tuple(("net", lr, "far", 7, "all0wed", ["cat"], "3") for lr in (1, 1, 2)), values
assert len(set(numbers)) == 3
"""


def test_a_call_has_the_scripts_state_as_it_was_at_the_submission(project):
    files = {
        "main.py": SCRIPT,
        "cfg.py": "LR, DATA, KEY, MODELS = 1, None, None, {}",
        "plugins.py": "import cfg\ndef tree(): return 7\ncfg.MODELS['tree'] = tree",
        "../far.txt": "far",
    }
    project.write(files=files)
    done = subprocess.run(
        [sys.executable, "main.py"],
        cwd=project.folder,
        env=os.environ | {"CONDORCTL_CONFIG": str(project.config_file)},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("<called>") == (project / "run.log").read_text().count("<called>") == 3
    assert not done.stderr
