import subprocess
import sys

# What `sys` holds is freed only after Python has emptied the other modules.
SCRIPT = """
import os, sys
from snakemake_executor_plugin_condorssh.storage import file_access

class Writer:
    def __del__(self, os_open=os.open, flags=os.O_WRONLY | os.O_CREAT):
        os_open("last", flags)

with file_access.accessed_paths() as paths:
    os.listdir(".")
assert paths == {os.getcwd()}
sys.kept = file_access, Writer()
"""


def test_a_program_can_still_write_a_file_while_python_ends(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "last").exists()
