"""Which packages a job is sent, which are stand-ins, and which earlier jobs will do."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import replace

import pytest

from condorctl_core.errors import SoftwareError
from condorctl_core.model.key import keys_that_will_do, software_keys
from condorctl_core.model.task import Command, Task, View
from condorctl_core.software import laptop
from condorctl_core.software.environments import CondaInstallation, VirtualEnvironment
from condorctl_core.software.installs.installation import Installation
from condorctl_core.software.installs.prefix import Prefix, name_of
from condorctl_core.software.texts.commands import Packages, Uses, as_told, in_r_code, in_shell
from support.releases import unpack_release
from support.sandbox import lay_out, result_in, run_runner
from support.software import distribution_files, share_software_cache, write_files

TRY = "try:\n    import {}\nexcept ImportError:\n    pass\n"


def install(site, name, files=None, megabytes=0, **options):
    files = distribution_files(name, files or {f"{name}.py": ""}, **options)
    record = f"{name}-{options.get('version', '1.0')}.dist-info/RECORD"
    files[record] = files[record].replace(",,\n", f",,{megabytes << 20}\n", 1)
    write_files(site, files)


def layers(site, *modules, more=None):
    environment = VirtualEnvironment(Installation(sys.version_info, [str(site)]))
    return environment.layers(
        ["python"], Uses(modules=frozenset(modules)) | (more or Uses()), False
    )


def names(software):
    return {name_of(one) for one in software[-1].members}


def will_do(earlier, software, of_300347a=False):
    versions = keys_that_will_do(software, of_300347a)
    return earlier in (list(filter(None, keys)) for keys in versions)


@pytest.fixture
def site(tmp_path):
    """`frames` is like pandas."""
    folder = tmp_path / "lib/python3/site-packages"
    extras = {
        "excel": "sheets",
        "plot": "plots",
        "deep": "torch",
        "tests": "checker",
        "gui": "pyqt6",
    }
    requires = [f'{name}; extra == "{extra}"' for extra, name in extras.items()]
    files = {
        "frames/__init__.py": "from .compat import strings",
        "frames/compat/__init__.py": "",
        "frames/compat/strings.py": TRY.format("arrow") + TRY.format("torch"),
        "frames/unloaded.py": TRY.format("keras") + TRY.format("tiny"),
        "frames/tests/__init__.py": TRY.format("checker"),
    }
    install(folder, "frames", files, 50, requires=[*requires, 'checker; extra == "all"'])
    install(folder, "learner", megabytes=30, requires=["frames"])
    sizes = {"arrow": 150, "torch": 900, "keras": 20, "plots": 70}
    for name in (*sizes, "sheets", "checker", "tiny", "pyqt6", "unrelated"):
        install(folder, name, megabytes=sizes.get(name, 0))
    return folder


def test_optional_packages_go_along_unless_they_are_large_or_for_developers(site):
    assert names(layers(site, "frames")) == {"frames", "arrow", "sheets", "plots", "tiny"}
    assert names(layers(site, "learner")) == {"learner", "frames", "arrow", "sheets", "tiny"}
    assert names(layers(site, "tiny")) == {"tiny"}


def test_an_optional_package_goes_also_if_snakemake_has_brought_it(site):
    """As with zstandard, which pandas loads for every CSV file."""
    install(site, "snakemake", requires=["plots"])
    assert "plots" in names(layers(site, "frames"))


def test_an_optional_package_brings_its_own(site):
    install(site, "arrow", {"arrow/__init__.py": "", "arrow/lib.pyx": TRY.format("keras")})
    install(site, "sheets", {"sheets.py": "def f():\n try:\n  import unrelated\n finally: pass"})
    assert names(layers(site, "frames")) >= {"keras", "unrelated"}


def test_a_tried_module_of_the_package_itself_brings_what_it_imports(site):
    files = {"soup/__init__.py": TRY.format("soup.fast"), "soup/fast.py": "from keras import a"}
    install(site, "soup", files | {"soup/unloaded.py": "import plots"})
    assert names(layers(site, "soup")) == {"soup", "keras"}


def test_the_user_adds_packages_and_leaves_some_out(site, monkeypatch):
    assert "torch" in names(layers(site, "frames", more=as_told(["Torch"], [])))
    assert len(names(layers(site, more=as_told(["all"], ["keras"])))) == 10
    without = layers(site, "frames", more=as_told([], ["arrow"]))
    left = [one.name for one in without[-1].stand_ins.distributions]
    assert "arrow" not in {*names(without), *left} and "torch" in left
    # Here the name is that of a folder.
    monkeypatch.chdir(site)
    (site / "arrow").mkdir()
    assert "arrow" in names(layers(site, "frames", more=as_told([], ["arrow"])))
    with pytest.raises(SoftwareError, match="No package named trch"):
        laptop.Chooser(as_told(["trch"], []), lambda _: False).choose(None, False)


def test_a_job_stands_until_a_package_changes_that_it_had_or_would_get(site):
    earlier = software_keys(layers(site, "frames"))
    install(site, "newcomer")
    assert software_keys(layers(site, "frames")) == earlier
    install(site, "hooked", {"hooked.pth": "import os"})
    assert "hooked" in names(layers(site)) and will_do(earlier, layers(site, "frames"))
    shutil.rmtree(site / "hooked-1.0.dist-info")
    (site / "hooked.pth").unlink()
    learned = Uses(packages=Packages(learned=("keras", "newcomer")))
    assert will_do(earlier, layers(site, "frames", more=learned))
    shutil.rmtree(site / "arrow-1.0.dist-info")
    install(site, "arrow", version="2.0")
    assert not will_do(earlier, layers(site, "frames"), of_300347a=True)


def test_a_job_does_without_an_optional_package_that_cannot_be_built(site):
    built_here = {"direct_url.json": json.dumps({"url": (site / "gone.tar.gz").as_uri()})}
    install(site, "tiny", {"tiny.so": ""}, tag="cp312-cp312-macosx_11_0_arm64", info=built_here)
    share_software_cache()
    selection = layers(site, "frames")[-1]
    with pytest.raises(SoftwareError):
        selection.sent.build("X86_64")
    assert selection.build("X86_64").files == selection.fallback.build("X86_64").files
    assert "tiny" in [one.name for one in selection.fallback.stand_ins.distributions]


def test_what_a_job_can_open_without_an_import_has_a_stand_in(site):
    files = "maps/__init__.py maps/more.py maps/world.json maps/tests/a.json ../../../share/maps/a"
    install(site, "maps", dict.fromkeys([*files.split(), "maps/gone.json"], ""))
    (site / "maps/gone.json").unlink()
    install(site, "setuptools", {"_distutils_hack/__init__.py": "", "distutils.pth": "import os"})
    write_files(site, {"mine/__init__.py": "", "mine/table.csv": ""})
    (archive,) = layers(site, "frames")[-1].stand_ins.build("X86_64").files.values()
    with tarfile.open(archive) as tar:
        links = {one.name.rpartition("site-packages/")[2]: one.linkname for one in tar}

    def of(package):
        return {path for path, link in links.items() if link.endswith(f"../left-behind/{package}")}

    data = {"maps/world.json", "env/share/maps/a"}
    assert of("maps") == {"maps/__init__.py", "maps-1.0.dist-info/RECORD", *data}
    assert "distutils/__init__.py" in of("setuptools") and "distutils.pth" not in links
    assert "mine/table.csv" in of("your mine")
    assert "setuptools" in names(layers(site, "distutils"))


def test_a_job_that_reads_one_of_very_many_data_files_is_noticed(site, tmp_path):
    for name in "atlas", "globe":
        install(site, name, {f"{name}/{n // 50}/{n}.csv": "" for n in range(150)})
    stand_ins = layers(site, "frames")[-1].stand_ins
    bundle = stand_ins.build("X86_64")
    bundles = {stand_ins.fingerprint: replace(bundle, activate="cd $CONDORSSH_SOFTWARE/env/*/*/s*")}
    scripts = (
        "ls -lR . ../../../../left*",
        "cat atlas/2/149.csv keras.py",
        "test -f globe/2/149.csv",
    )
    commands = (Command(script, software=(stand_ins,)) for script in scripts)
    tasks = [Task("t", ((command,),), view=View((), gate=None)) for command in commands]
    lay_out(tasks, scratch := tmp_path / "node", bundles)
    run_runner(scratch)
    results = [result_in(scratch, position) for position in range(len(tasks))]
    found = [(result.exit_code, sorted(result.traces.packages)) for result in results]
    assert found == [(0, []), (1, ["atlas", "keras"]), (0, [])]


def add_record(prefix, name, depends=(), files=None, time=0, megabytes=0):
    files = files or {}
    url = f"https://c/linux-64/{name}-3.12-0.conda"
    record = {"name": name, "url": url, "depends": depends, "files": list(files)}
    record["size"] = megabytes << 20
    write_files(prefix, files | {f"conda-meta/{name}-3.12-0.json": json.dumps(record)})
    os.utime(prefix / f"conda-meta/{name}-3.12-0.json", (time or 2e9, time or 2e9))


@pytest.fixture
def prefix(tmp_path):
    folder = tmp_path / "env"
    add_record(folder, "gcc_linux-64", ["sysroot_linux-64"], {"bin/x-gcc": ""})
    add_record(folder, "sysroot_linux-64")
    add_record(
        folder,
        "r-base",
        ["gcc_linux-64"],
        {"bin/Rscript": "", "lib/R/library/base/DESCRIPTION": ""},
    )
    add_record(folder, "jq", files={"bin/jq": ""})
    add_record(folder, "fonts")
    for name, text in {
        "plot": "Imports: grid,\n  Scales (>= 1)\nSuggests: ragg, testthat, absent",
        **dict.fromkeys(("Scales", "ragg", "testthat", "Rcpp", "rJava"), ""),
    }.items():
        add_record(
            folder, f"r-{name.lower()}", ["r-base"], {f"lib/R/library/{name}/DESCRIPTION": text}
        )
    write_files(folder, {"lib/R/library/byhand/DESCRIPTION": "Depends: Scales"})
    return folder


def twin(prefix, command, more=None):
    uses = in_shell(command) | (more or Uses())
    return CondaInstallation(Prefix(prefix)).layers([command.split()[0]], uses, False)


def test_r_gets_the_packages_that_it_names_and_compilers_only_to_compile(prefix):
    def beyond_base(code, more=None):
        return names(twin(prefix, f"Rscript -e '{code}'", more)) - {"r-base", "fonts"}

    compilers = {"gcc_linux-64", "sysroot_linux-64"}
    assert beyond_base("1") == set()
    assert beyond_base("library(plot)") == {"r-plot", "r-scales", "r-ragg"}
    assert beyond_base("byhand::f()") == {"r-scales"}
    assert beyond_base('system("true")', Uses(starts_processes=True)) == {"jq"}
    assert beyond_base("Rcpp::evalCpp(1)") == {"r-rcpp", *compilers}
    assert beyond_base("library(rJava)") == {"r-rjava", *compilers}
    assert beyond_base("1", Uses(packages=Packages(learned=("compilers",)))) == compilers
    [base], [named] = twin(prefix, "Rscript -e 1"), twin(prefix, "Rscript -e byhand::f")
    assert len(base.stand_ins.r_folders) == 7 and base.stand_ins.programs["jq"] == "jq"
    assert "byhand" not in str(base.describe()) and "byhand" in str(named.describe())


@pytest.mark.parametrize(
    "code",
    [
        "suppressMessages(library('a.b'))",
        'if (requireNamespace("a.b", quietly = TRUE)) 1',
        "x <- a.b:::f(1)",
        'data(x, package = "a.b")',
        'lapply(c("a.b"), library, character.only = TRUE)',
        "pacman::p_load(c, a.b)",
    ],
)
def test_r_names_a_package_in_many_ways(code):
    assert "a.b" in in_r_code(code).packages.in_r


def test_a_large_environment_sends_what_no_stand_in_would_tell_of(prefix):
    def in_site(files):
        return {f"lib/python3.12/site-packages/{path}": text for path, text in files.items()}

    add_record(prefix, "python", files={"bin/python": ""})
    add_record(prefix, "torch", ["python"], in_site({"torch.py": ""}), megabytes=2000)
    add_record(prefix, "hook", ["python"], in_site(distribution_files("hook", {"hook.pth": ""})))
    add_record(prefix, "settings", files={"etc/conda/activate.d/settings.sh": ""})
    add_record(prefix, "atlas", megabytes=500)
    assert names(twin(prefix, "python -V")) == {"python", "hook", "settings", "fonts"}
    assert names(twin(prefix, "jq .")) == {"jq", "settings", "fonts"}


def test_a_twins_job_stands_when_another_tool_is_installed(prefix):
    earlier = software_keys(twin(prefix, "jq ."))
    add_record(prefix, "bc", files={"bin/bc": ""}, time=2e9 + 60)
    assert "bc" in names(twin(prefix, "jq .")) and will_do(earlier, twin(prefix, "jq ."))
    record = prefix / "conda-meta/fonts-3.12-0.json"
    record.write_text(record.read_text().replace("3.12", "4"))
    os.utime(record, (2e9 + 60, 2e9 + 60))
    assert not will_do(earlier, twin(prefix, "jq ."))


RELEASED = """
import json, sys
from pathlib import Path
from condorctl_core.software.commands import Uses
from condorctl_core.software.environments import *
from condorctl_core.software.imports import scan_imports
from condorctl_core.software.installation import Installation
venv = VirtualEnvironment(Installation(sys.version_info, [sys.argv[1]]))
texts = "", "import pandas", "import pandas; table.to_markdown(); table.to_excel()"
imported = [scan_imports([text], [])[0] for text in texts]
found = [venv.layers(["python"], Uses(modules=modules), False) for modules in imported]
found.append(environment_at(Path(sys.argv[2])).layers(["Rscript"], Uses(), False))
print(json.dumps([[layer.fingerprint for layer in layers] for layers in found]))
"""


def test_the_software_of_a_job_of_300347a_will_do(site, prefix, tmp_path):
    install(site, "pandas", {"pandas.py": TRY.format("pyarrow")})
    for name in "pyarrow", "tabulate", "openpyxl":
        install(site, name)
    variables = os.environ | unpack_release("300347a", tmp_path / "released")
    command = sys.executable, "-P", "-c", RELEASED, site, prefix
    alone, plain, with_helpers, in_r = json.loads(subprocess.check_output(command, env=variables))
    assert "pyarrow" in names(layers(site, "pandas"))
    assert will_do(alone, layers(site))
    assert not will_do(plain, layers(site, "pandas"))
    assert will_do(plain, layers(site, "pandas"), of_300347a=True)
    assert will_do(with_helpers, layers(site, "pandas"), of_300347a=True)
    assert will_do(in_r, twin(prefix, "Rscript -e 1"), of_300347a=True)
