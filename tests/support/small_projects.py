"""Small projects as people write them, which say nothing of the files that they use.

`front_ends.py` runs them. They have different file names, so that all fit into one folder.
"""

import textwrap
from dataclasses import dataclass, field

# In every file that must stay on the laptop.
PRIVATE = "private-7c41"
VARIABLES = {"TABLE_SEED": "42"}


@dataclass(frozen=True)
class Case:
    """`python` is the body of a function of `arguments`, whose value goes to NAME.out.

    What `shell` prints goes there too. A case that `lacks` a file must fail, and name it.
    """

    name: str
    python: str = ""
    shell: str = ""
    files: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()
    lacks: str | None = None

    @property
    def script(self):
        return f"scripts/{self.name}.{'sh' if self.shell else 'py'}"

    @property
    def text(self):
        if self.shell:
            return f"#!/bin/bash\nexec >{self.name}.out\n{textwrap.dedent(self.shell)}\n"
        body = textwrap.indent(textwrap.dedent(self.python).strip(), "    ")
        return _PYTHON.format(name=self.name, body=body)


_PYTHON = """\
import os, sys
from pathlib import Path

def work(*arguments):
{body}

def {name}(*arguments):
    result = Path("{name}.out").absolute()
    result.write_text(repr(work(*arguments)))

if __name__ == "__main__":
    {name}(*sys.argv[1:])
"""

CASES = (
    Case(
        "optional_settings",
        python="""
            from configparser import ConfigParser
            parser = ConfigParser()
            parser.read("settings.ini")
            return parser.get("fit", "rate", fallback="default")
            """,
        files={"settings.ini": "[fit]\nrate = 0.5"},
    ),
    Case(
        "globbed",
        python="""
            from glob import glob
            return [open(name).read() for name in sorted(glob("conf/*.yaml"))]
            """,
        files={"conf/a.yaml": "a: 1", "conf/b.yaml": "b: 2"},
    ),
    Case(
        "tested_by_a_shell",
        shell='name=flag; if [ -f "$name-file.txt" ]; then cat "$name-file.txt"; else echo no; fi',
        files={"flag-file.txt": "yes"},
    ),
    Case(
        "named_by_an_argument",
        python="return open(arguments[0]).read()",
        files={"configs/base.yaml": "layers: 3", "configs/other.yaml": PRIVATE},
        arguments=("configs/base.yaml",),
    ),
    Case(
        "shell_calls_python",
        shell="python train.py",
        files={
            "train.py": "import model\nprint(model.SIZE)",
            "model.py": "from parts.layer import SIZE",
            "parts/layer.py": "SIZE = 7",
        },
    ),
    Case(
        "module_and_package",
        python="import helper\nreturn helper.parse('a: 1')",
        files={"scripts/helper.py": "from yaml import safe_load as parse"},
    ),
    Case(
        "computed_import",
        python="""
            import json
            from importlib import import_module
            target = json.loads(Path("hydra", "model" + ".json").read_text())["_target_"]
            return import_module("plug." + target).VALUE
            """,
        files={
            "hydra/model.json": '{"_target_": "wide"}',
            "scripts/plug/__init__.py": "",
            "scripts/plug/wide.py": "VALUE = 512",
        },
    ),
    Case(
        "installed_from_src",
        python="import birds\nreturn birds.count()",
        files={
            "src/birds/__init__.py": """
                from pathlib import Path
                TOP = Path(__file__).parents[2]
                def count():
                    seen = [file.read_text() for file in sorted((TOP / "data").glob("*.csv"))]
                    (TOP / "models").mkdir(exist_ok=True)
                    (TOP / "models" / "birds.txt").write_text(" ".join(seen))
                    return len(seen)
                """,
            "data/may.csv": "wren",
            "data/june.csv": "swift",
        },
    ),
    Case(
        "only_listed",
        python="""
            print("Processing patients now")
            return sorted((entry.name, entry.stat().st_size) for entry in os.scandir("patients"))
            """,
        files={"patients/a.csv": PRIVATE, "patients/b.csv": 2 * PRIVATE},
    ),
    Case(
        "read_by_c_and_a_child",
        python="""
            import ctypes, subprocess
            library, byte = ctypes.CDLL(None), ctypes.create_string_buffer(1)
            library.read(library.open(b"for" + b"-c.bin", 0), byte, 1)
            child = subprocess.run("n=for; cat $n-child.txt || true", shell=True, stdout=-1)
            return byte.value, child.stdout
            """,
        files={"for-c.bin": "c", "for-child.txt": "child"},
    ),
    Case(
        "state_is_carried_on",
        python="""
            state = Path("state" + ".txt")
            count = int(state.read_text()) if state.exists() else 0
            state.write_text(str(count + 1))
            return count
            """,
        files={"state.txt": "41"},
    ),
    Case(
        "appended_to",
        shell="name=trials; echo 3,c >>$name.csv",
        files={"trials.csv": "1,a\n2,b\n"},
    ),
    Case(
        "sheet_of_files",
        python="return [open(name).read() for name in open('sheet.txt').read().split()]",
        files={
            "sheet.txt": "reads/a.fq\nreads/b.fq",
            "reads/a.fq": "ACGT",
            "reads/b.fq": "TTGA",
            "reads/consent.pdf": PRIVATE,
        },
    ),
    Case(
        "beside_the_script",
        python="return Path(__file__).with_name('lookup' + '.tsv').read_text()",
        files={"scripts/lookup.tsv": "a\t1", "scripts/cohort.csv": PRIVATE},
    ),
    Case(
        "outside_and_linked",
        python="return open(arguments[0]).read(), open('latest' + '.txt').read()",
        files={
            "../reference/genome.fa": ">1",
            "../letters/home.txt": PRIVATE,
            "versions/2.txt": "second",
        },
        links={"latest.txt": "versions/2.txt"},
        arguments=("../reference/genome.fa",),
    ),
    Case(
        "named_outside",
        python="""
            table = Path("../atlas/regions.txt")
            return table.read_text() if table.exists() else "default"
            """,
        files={"../atlas/regions.txt": "cortex"},
    ),
    Case(
        "in_another_folder",
        shell="cd stage && mkdir -p deep/er && tr a-z A-Z <words.txt >deep/er/loud.txt && ls",
        files={"stage/words.txt": "quiet", "stage/diary.md": PRIVATE},
    ),
    Case("names_the_branch", shell="git symbolic-ref HEAD || echo unknown; cat .git/HEAD"),
    Case("from_the_shell", python="return os.environ.get('TABLE_SEED', 0)"),
    Case(
        "hidden_settings",
        python="""
            try:
                return len(Path("." + "env").read_text())
            except OSError:
                return "default"
            """,
        files={".env": f"TOKEN={PRIVATE}"},
        lacks=".env",
    ),
    Case(
        "logged_in",
        shell="wc -c <secrets.yaml || echo anonymous",
        files={"secrets.yaml": f"password: {PRIVATE}"},
        lacks="secrets.yaml",
    ),
)
