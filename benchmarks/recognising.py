"""What it costs to tell that no file of an environment has changed."""

import sys
from pathlib import Path

from bench import Bench, show

from support import laptops

_PACKAGES = "pandas", "scipy", "matplotlib-base", "scikit-learn", "r-base"
_CHECK = """
import sys, time
from pathlib import Path
from condorctl_core.software.texts.commands import Uses
from condorctl_core.software.environments import environment_at
began = time.process_time()
layers = environment_at(Path(sys.argv[1])).layers(["python", "Rscript"], Uses(), False)
[layer.fingerprint for layer in layers]
print(time.process_time() - began)
"""


def unchanged_environment(bench: Bench) -> None:
    prefix = laptops.create(bench.project().top.with_name("env"), *_PACKAGES)
    first, *later = (float(laptops.call(sys.executable, "-c", _CHECK, prefix)) for _ in range(4))
    count = sum(map(Path.is_file, prefix.rglob("*")))
    figure = f"{first:.2f} CPU seconds the first time, then {min(later):.2f}"
    show(f"recognising a conda environment of {count:,} files", figure)
