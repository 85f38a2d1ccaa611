import sys

# The runner needs Linux, as nodes have.
if sys.platform != "linux":
    collect_ignore_glob = ["test_*.py"]
