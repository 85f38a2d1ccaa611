"""`quick_start.py SCRIPT ARGS...` runs a Python script with little garbage collection.

Searching all modules for garbage, as they load and again at the exit, is a third of the CPU that a
short call of Snakemake takes.
"""

import atexit
import gc
import os
import runpy
import sys

if __name__ == "__main__":
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    del sys.argv[0]
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")
