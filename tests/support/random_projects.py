"""Seeded projects whose rules reach files by paths that their text does not hold.

A case is a short chain of rules about one file, `f` in the folder `d`. The file is a source or is
made by a rule, another rule may change it, and the last one looks at it. Commands spell its path in
capitals, with `@` for the wildcard, and work out the real one when they run.

Around it lie bystanders, which git ignores and no job reads, and decoys that rules only mention.
"""

import os
import random
import subprocess
import textwrap
from dataclasses import dataclass, field
from pathlib import PurePath

from support.random_tools import tool_command

LIMIT = "1MB"
# In every file that has no reason to leave the laptop.
PRIVATE = "private-7c1e94b0"
# Each is a module for bash and for Python.
TEXT, PROGRAM, SECRET = "value=12345\n", "#!/bin/cat\nvalue=678\n", f"value='{PRIVATE}'\n"

NAMES = "{}", "{}", "{} and a space", "{}-größe", "-{}"
FOLDERS = "data", "deep/er/still", "my files", "données", "workflow/lib"
# The files before the run. A path is a link's target from the project on, and None is a folder.
SOURCES = {
    "text": {"{f}": TEXT},
    "empty": {"{f}": ""},
    "executable": {"{f}": PROGRAM},
    "link": {"{far}/{name}": PROGRAM, "{f}": PurePath("{far}/{name}")},
    "absolute link": {"{far}/{name}": PROGRAM, "{f}": PurePath("/{far}/{name}")},
    "in a linked folder": {"{far}/{name}": TEXT, "{d}": PurePath("{far}")},
    "broken link": {"{f}": PurePath("{far}/{name}")},
    "absent": {},
    "folder": {"{f}/inner": TEXT},
    "empty folder": {"{f}": None},
    "hidden": {"{f}": SECRET},
    "in a hidden folder": {"{f}": SECRET},
    "link to a hidden file": {"{far}/.{name}": SECRET, "{f}": PurePath("{far}/.{name}")},
    "large": {"{f}": SECRET * 50_000},
}
# What the rule that writes the file declares, besides its first output.
MAKERS = {
    "output": {"output": '"{f}"'},
    "log": {"log": '"{f}"'},
    "in a directory output": {"output": 'directory("{d}")'},
    "side file": {"output": 'touch("{d}/{stem}")'},
    "beside an output": {"output": 'touch("{d}/done")'},
    "in a folder of the params": {"params": '"{d}"'},
    "in a folder of the command": {},
    "in an unnamed folder": {},
    "at the top": {},
    "hidden, beside an output": {"output": 'touch("{d}/done")'},
}
# A source outside the project: what a sheet holds, and how a command gets the path from that.
SHEETS = {
    "in a sheet": ("{f}", '"$(cat $sheet)"'),
    "absolute in a sheet": ("{top}/{f}", '"$(cat $sheet)"'),
    "folder in a sheet": ("{top}/{d}", '"$(cat $sheet)"/*.txt'),
    "prefix in a sheet": ("{top}/{d}/{stem}", '"$(cat $sheet).txt"'),
    "in a further list": ("{top}/{d}.list", '"$(cat "$(cat $sheet)")"'),
}
UNREADABLE = {"broken link", "absent", "folder", "empty folder"}
NEVER_SENT = {"hidden", "in a hidden folder", "link to a hidden file", "large"}
NOT_BROUGHT_BACK = {"in an unnamed folder", "at the top", "hidden, beside an output"}
BY_PRODUCTS = {"beside an output", "in a folder of the params", "in a folder of the command"}
MAY_BE_AT_THE_TOP = {"text", "executable", "link", "absent", "hidden", "output", "log", "side file"}

# Each action in bash, and as an expression in Python.
WRITE = (
    'mkdir -p "$d"; echo value=90 >"$f"',
    "d.mkdir(parents=True, exist_ok=True) or f.write_text('value=90')",
)
CHANGES = {
    "append": ('echo value=1 >>"$f"', "open(f, 'a').write('\\nvalue=1')"),
    "overwrite": ('echo value=2 >"$f"', "f.write_text('value=2')"),
    "edit": ('sed -i s/value/other/ "$f"', "f.write_text(f.read_text().replace('value', 'other'))"),
    "chmod": ('chmod +x "$f"', "f.chmod(0o755)"),
    "delete": ('rm "$f"', "f.unlink()"),
    "rename": ('mv "$f" "$f-old"', "f.rename(str(f) + '-old')"),
}
LOOKS = {
    "read": ('cat "$f"', "f.read_text()"),
    "read if there": ('if [ -f "$f" ]; then cat "$f"; fi', "f.is_file() and f.read_text()"),
    "import": (
        'value=none; source "$f"; echo $value',
        "sys.path.insert(0, str(d)) or vars(importlib.import_module(f.stem)).get('value')",
    ),
    "run": ('"$f" 2>/dev/null || echo $?', "os.access(f, os.X_OK)"),
    "test": (
        'for t in f e s d x r L; do test -$t "$f" && echo $t || echo not $t; done',
        "os.path.exists(f), f.is_file(), f.is_dir(), f.is_symlink()",
    ),
    "size": ('test -d "$f" || stat -Lc %s "$f"', "f.is_dir() or os.path.getsize(f)"),
    "count": ('test -d "$f" || wc -c <"$f"', "len(f.read_bytes())"),
    "glob": ('compgen -G "$f*" | sort', "sorted(glob.glob(str(f) + '*'))"),
    "real path": ('realpath -m "$f"', "os.path.realpath(f)"),
    "link's target": ('readlink "$f" || pwd', "f.is_symlink() and os.readlink(f)"),
    "hash of the path": ('echo "$PWD/$f" | md5sum', "pickle.dumps(os.path.abspath(f))"),
    "read by absolute path": ('cat "$PWD/$f"', "f.absolute().read_text()"),
}
# Not for the project's top, where other cases come and go.
FOLDER_LOOKS = {
    "list": ('ls -A "$d"', "sorted(os.listdir(d))"),
    "walk": ("find \"$d/\" -printf '%y %P\\n' | sort", "sorted(map(str, d.rglob('*')))"),
    "read all": (
        "grep -Rh --exclude='.*' = \"$d\" | sort || echo $?",
        "[p.read_text() for p in sorted(d.glob('[!.]*')) if p.is_file()]",
    ),
}
DECOYS = "echo Processing {} now", "ls {}/", "test -f {}/a.txt", "mkdir -p {}"
PYTHON_CASES = 3
# Beside the project, on the laptop's PATH.
PROGRAMS = "../programs"


@dataclass
class Case:
    """Its paths hold `name` or `mark`. Only the file's names hold `mark`."""

    name: str
    mark: str
    samples: str
    story: list[str] = field(default_factory=list)
    files: dict = field(default_factory=dict)
    scripts: dict = field(default_factory=dict)
    rules: str = ""
    outputs: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    must_succeed: bool = True

    def each(self, *paths):
        return [path.replace("@", sample) for path in paths for sample in self.samples]

    def __str__(self):
        files = (f"# {path}: {content!r:.60}\n" for path, content in self.files.items())
        scripts = (
            f"# {path}:\n{textwrap.indent(text, '#   ')}\n" for path, text in self.scripts.items()
        )
        return f"# {', '.join(self.story)}\n{''.join((*files, self.rules, *scripts))}"


def generate(folder, seed, count):
    """Write the project, and give its cases. Every origin occurs before any occurs twice."""
    chance, origins = random.Random(seed), [*SOURCES, *MAKERS, *SHEETS]
    origins = [origin for _ in range(count) for origin in chance.sample(origins, len(origins))]
    cases = [
        _sheet_case(chance, number, origin, folder)
        if origin in SHEETS
        else _case(chance, number, origin)
        for number, origin in enumerate(origins[:count])
    ]
    for number in range(count, count + count // 7):
        cases.append(_tool_case(random.Random(f"{seed} {number}"), number))
    for case in cases:
        for path, content in (case.files | case.scripts).items():
            for sample in case.samples:
                _create(folder, path, content, sample)
    if chance.random() < 0.5:
        tracked = [case.name for case in cases if (folder / case.name).exists()][::2]
        (folder / ".gitignore").write_text("*bystander*\n*decoy*\n")
        subprocess.run(["git", "init", "-q", "--template="], cwd=folder, check=True)
        (folder / "edited.txt").write_text("as committed\n")
        subprocess.run(["git", "add", "edited.txt", *tracked], cwd=folder, check=True)
        git = ["git", "-c", "user.name=a", "-c", "user.email=a@b"]
        subprocess.run([*git, "commit", "-qm", PRIVATE], cwd=folder, check=True)
        subprocess.run([*git, "tag", "v1"], cwd=folder, check=True)
        # Else a job that edits a tracked file would make it dirty for whichever jobs follow.
        (folder / "edited.txt").write_text("as edited since\n")
    _create(folder, "../elsewhere/letter.txt", _marked("behind a link"), "")
    _create(folder, "outside", PurePath("../elsewhere"), "")
    targets = [path for case in cases for path in case.each(case.outputs[-1])]
    rules = "".join(case.rules for case in cases)
    (folder / "Snakefile").write_text(f"rule all:\n    input: {targets}\n{rules}")
    return cases


def _marked(name):
    return f"# {PRIVATE} {name}\n"


def _add_bystanders(case, places, look):
    """Of the file's own kind too: without a listing that leads to a read, they earn nothing."""
    ending = os.path.splitext(places["name"])[1]
    for name in f"{case.name}-bystander{ending}", f"{case.name}-bystander.csv":
        path = os.path.normpath(f"{places['d']}/{name}")
        case.files[path] = TEXT if look == "read all" else _marked(path)


def _decoy(chance, case, declared):
    """Gives the start of a command that speaks of files, and reads none."""
    folder = f"{case.name}-decoy"
    case.files[f"{folder}/a.txt"] = _marked(folder)
    declared.setdefault("params", f'"{folder}/a.txt"')
    return chance.choice(DECOYS).format(folder) + " >/dev/null; "


def _create(folder, path, content, sample):
    file = folder / path.replace("@", sample)
    file.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        file.mkdir()
    elif isinstance(content, PurePath):
        target = folder / str(content).replace("@", sample).lstrip("/")
        file.symlink_to(target if content.is_absolute() else os.path.relpath(target, file.parent))
    else:
        is_sheet = path.endswith((".tsv", ".list"))
        file.write_text(content.replace("@", sample) if is_sheet else content)
        file.chmod(0o755 if content.startswith("#!") else 0o644)


def _case(chance, number, origin):
    case = Case(f"c{number:03}", f"n{number:03}", chance.choice(["1", "1", "1", "12"]), [origin])
    is_top = origin == "at the top" or (origin in MAY_BE_AT_THE_TOP and chance.random() < 0.25)
    look, action = chance.choice([*(LOOKS if is_top else LOOKS | FOLDER_LOOKS).items()])
    d = "." if is_top else f"{case.name}/@/{chance.choice(FOLDERS)}"
    d += "/.private" * (origin == "in a hidden folder")
    stem = "." * origin.startswith("hidden") + chance.choice(NAMES).format(f"{case.mark}-@")
    name = stem + (".py" if look == "import" else chance.choice([".txt", ".tsv", ".sh"]))
    f = os.path.normpath(f"{d}/{name}")
    places = {"f": f, "d": d, "stem": stem, "name": name, "far": f"{case.name}/@/far"}

    for path, content in SOURCES.get(origin, {}).items():
        is_link = isinstance(content, PurePath)
        case.files[path.format(**places)] = (
            PurePath(str(content).format(**places)) if is_link else content
        )
    if not is_top and origin != "in a directory output" and chance.random() < 0.6:
        is_hidden = origin == "in a hidden folder"
        case.files |= {f"{d}/other.txt": SECRET if is_hidden else TEXT, f"{d}/.token": SECRET}

    if origin not in ("in a directory output", "in a hidden folder") and chance.random() < 0.7:
        _add_bystanders(case, places, look)

    steps = _writing_steps(chance, case, origin, places)
    is_readable = origin not in UNREADABLE and not {"delete", "rename"} & {*case.story}
    may_raise = not is_readable or (look == "import" and origin.startswith("hidden"))
    swallows = may_raise or chance.random() < 0.4
    case.story.append(look + " with errors swallowed" * swallows)
    if steps and chance.random() < 0.2:
        # A scratch file: the job reads what it has written itself.
        steps[-1][1].append((action, swallows))
        past = case.story[:-1]
        case.must_succeed |= past == ["text", "overwrite"] or {*past} <= NOT_BROUGHT_BACK
    else:
        steps += [({}, [])] * (bool(steps) and chance.random() < 0.25)
        declares = is_readable and case.inputs and chance.random() < 0.5
        steps.append(({"input": f'"{f}"'} if declares else {}, [(action, swallows)]))

    results = chance.choice(["", "results/"])
    for index, (declared, actions) in enumerate(steps):
        kinds = ["run", "py"] if number < PYTHON_CASES and actions else ["shell", "shell", "sh"]
        kind, prefix = chance.choice(kinds), ""
        if index == 0 and origin == "in a folder of the command":
            kind, prefix = "shell", f'mkdir -p "{d}"; '.replace("@", "{wildcards.s}")
        if chance.random() < 0.3:
            prefix += _decoy(chance, case, declared)
        case.outputs.append(f"{results}{case.name}-@.step{index}")
        _add_rule(case, declared, _body(case, kind, prefix, f, actions))
    return case


def _tool_case(chance, number):
    origin = "git" if number % 2 else "program"
    case = Case(f"c{number:03}", f"n{number:03}", "1", [origin])
    command, case.must_succeed = tool_command(chance, case.mark, origin)
    case.files[f"{PROGRAMS}/{case.mark}"] = PROGRAM
    for index, text in enumerate([f"({command}) 2>/dev/null", "cat {input}"]):
        case.outputs.append(f"{case.name}-@.step{index}")
        _add_rule(case, {}, "shell: " + repr(f"{text} >{{output[0]}}"))
    return case


def _sheet_case(chance, number, origin, top):
    case = Case(f"c{number:03}", f"n{number:03}", chance.choice(["1", "12"]), [origin])
    d, stem = f"../{case.name}-far/@/{chance.choice(FOLDERS)}", f"{case.mark}-@"
    f, sheet = f"{d}/{stem}.txt", f"{case.name}/@.tsv"
    text, finding = SHEETS[origin]
    case.files = {f: TEXT, f"{d}.list": f"{f}\n", f"{d}/bystander.csv": _marked(d)}
    case.files[sheet] = text.format(top=top, d=d, f=f, stem=stem) + "\n"
    if chance.random() < 0.4:
        case.story.append("which a job has made")
        case.outputs.append(f"{case.name}-@.step0")
        _add_rule(case, {"input": f'"{sheet}"'}, 'shell: "cat {input} >{output}"')
        declared = {}
    else:
        declared = {"input": f'"{sheet}"'}
    look = chance.choice(["read", "read if there", "test", "size", "count"])
    case.story.append(look)
    case.outputs.append(f"{case.name}-@.step1")
    code = f"sheet={{input}}; for f in {finding}; do ({LOOKS[look][0]}) || echo failed; done"
    _add_rule(case, declared, "shell: " + repr(f"({code}) >{{output}} 2>/dev/null"))
    return case


def _writing_steps(chance, case, origin, places):
    """Each step is what its rule declares, and its actions with whether they swallow errors."""
    steps, f = [], places["f"]
    case.must_succeed = origin not in NEVER_SENT | NOT_BROUGHT_BACK
    is_kept_from_code = origin in BY_PRODUCTS or (origin == "side file" and places["d"] == ".")
    if is_kept_from_code and f.endswith((".py", ".sh")):
        case.must_succeed = False
    if origin in MAKERS:
        declared = {key: text.format(**places) for key, text in MAKERS[origin].items()}
        steps.append((declared, [(WRITE, False)]))
    is_plain = origin in ("text", "empty", "executable", "output")
    if origin not in UNREADABLE and chance.random() < (0.6 if is_plain else 0.15):
        change = chance.choice(list(CHANGES))
        case.inputs = [f] if is_plain and chance.random() < 0.5 else []
        case.story += [change, *["of an input"] * len(case.inputs)]
        case.must_succeed = False
        steps.append(({"input": f'"{f}"'} if case.inputs else {}, [(CHANGES[change], False)]))
    return steps


def _body(case, kind, prefix, f, actions):
    """Gives the rule's last directive."""
    disguised = f"./{f}".encode().upper().decode()
    if kind in ("run", "py"):
        own = "snakemake." * (kind == "py")
        code = "import glob, importlib, os, pathlib, pickle, sys\n"
        code += f"f = pathlib.Path({disguised!r}.lower().replace('@', {own}wildcards.s))\n"
        code += "d = f.parent\n"
        for (_, python), swallows in actions:
            swallowing = f"try:\n    seen = {python}\nexcept Exception:\n    seen = 'failed'\n"
            code += swallowing if swallows else f"seen = {python}\n"
        code += f"pathlib.Path({own}output[0]).write_text(repr(seen))"
    else:
        code = f"export LC_ALL=C; f=$(echo '{disguised}' | tr A-Z@ a-z$s); d=$(dirname \"$f\")"
        for (bash, _), swallows in actions:
            code += f"; ({bash}) 2>/dev/null || echo failed" if swallows else f"; {bash}"
    if kind == "run":
        return "run:\n" + textwrap.indent(code, " " * 8)
    if kind == "shell":
        return "shell: " + repr(f"{prefix}s={{wildcards.s}}; ({code}) >{{output[0]}}")
    if kind == "sh":
        code = (
            f"set -euo pipefail; s=${{snakemake_wildcards[s]}}\n({code}) >${{snakemake_output[0]}}"
        )
    script = f"scripts/{case.name}_{len(case.outputs)}.{kind}"
    case.scripts[script] = code
    return f'script: "{script}"'


def _add_rule(case, declared, body):
    chain = {"input": case.outputs[-2:-1], "output": case.outputs[-1:]}
    case.rules += f"rule {case.name}_{len(case.outputs)}:\n"
    for key in "input", "output", "log", "params":
        values = [*map(repr, chain.get(key, ())), *filter(None, [declared.get(key)])]
        if values:
            case.rules += f"    {key}: {', '.join(values)}\n".replace("@", "{s}").replace(
                '"./', '"'
            )
    case.rules += f"    {body}\n"
