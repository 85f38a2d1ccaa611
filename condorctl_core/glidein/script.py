"""Renders what is submitted. It holds no token, and no path that only the cluster knows."""

import math
import os
import re
import shlex
import string
from collections.abc import Mapping

from condorctl_core.condor import submit_commands
from condorctl_core.condor.submit import job_commands
from condorctl_core.errors import TaskError
from condorctl_core.glidein.specification import SANDBOX_MB, Glidein, job_name
from condorctl_core.glidein.systems import PILOT_ATTRIBUTE
from condorctl_core.model.config import Config
from condorctl_core.model.prepared import Submission
from condorctl_core.model.task import GpuRequest, Request

TARBALL = "condor.tar"
START_SCRIPT = "start"
_TARBALL_MB = 1024


def batch_script(glidein: Glidein) -> str:
    """job.sh: the headers and the pilots' settings. launch.sh and pilot.sh do the work."""
    system = glidein.system
    # `module` is often known to login shells only.
    lines = ["#!/bin/bash -l" if glidein.setup else "#!/bin/bash"]
    if not system.has_schedd:
        lines += _directives(glidein)
    lines += [
        "",
        f'pilot_folder="{system.folder}"',
        f'pilot_index="{system.index if glidein.count > 1 else 1}"',
        *(f"pilot_{name}={value}" for name, value in _settings(glidein).items()),
        _array("environment", [f"{name}={value}" for name, value in glidein.environment.items()]),
        _array("setup", list(glidein.setup)),
        _array("closing", list(glidein.closing)),
        'cd "$pilot_folder" && . ./launch.sh',
    ]
    return "\n".join([*lines, ""])


def submit_file(glidein: Glidein, config: Config) -> str:
    """job.sub, for HTCondor. The site's policy applies to a pilot as to any other job."""
    request = Request(
        cpus=glidein.granted_cpus or 1,
        memory_mb=glidein.granted_memory or 1,
        disk_mb=(glidein.disk or SANDBOX_MB) + (_TARBALL_MB if glidein.has_tarball else 0),
        runtime_seconds=glidein.walltime,
        gpus=GpuRequest(glidein.gpus),
    )
    merged = submit_commands.merge(
        job_commands(Submission(glidein.id, job_name(glidein.id), request, files=()), config),
        dict(map(_submit_command, _headers(glidein))),
        *(
            submit_commands.user_commands({}, dict([_submit_command(line)]))
            for line in glidein.headers
        ),
    )
    mark = f'+{PILOT_ATTRIBUTE} = "{job_name(glidein.id)}"'
    lines = _kept([f"{name} = {value}" for name, value in merged.items()], glidein)
    return "\n".join([mark, *lines, f"queue {glidein.count}", ""])


def header_fields(glidein: Glidein) -> dict[str, object]:
    """None leaves a header out. A field that is "" only says that its header applies."""
    cpus, memory = glidein.granted_cpus, glidein.granted_memory
    minutes, seconds = divmod(glidein.walltime, 60)
    chunk = {"ncpus": cpus, "mem": memory and f"{memory}mb", "ngpus": glidein.gpus}
    node = {"ppn": cpus, "gpus": glidein.gpus}
    files = ["launch.sh", "pilot.sh", "condor_config", "token"]
    if glidein.has_tarball:
        files.append(TARBALL)
    if glidein.start_script:
        files.append(START_SCRIPT)
    return {
        "name": job_name(glidein.id),
        # PBS has no array of one.
        "array": glidein.count if glidein.count > 1 else None,
        "single": None if glidein.count > 1 else "",
        "partition": glidein.partition,
        "clock": f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}",
        "minutes": math.ceil(glidein.walltime / 60),
        "reference_host": f"/{glidein.reference_host}" if glidein.reference_host else "",
        "cpus": cpus,
        "several_cpus": cpus if cpus != 1 else None,
        "all_cpus": None if cpus else "",
        "parallel_environment": glidein.parallel_environment,
        "total_mb": memory,
        "job_mb": None if glidein.memory_per_cpu else memory,
        "core_mb": glidein.memory_per_cpu,
        "slot_mb": memory and math.ceil(memory / (cpus or 1)),
        "all_memory": None if memory else "",
        "gpus": glidein.gpus or None,
        # The batch system knows only the size of its own temporary folder.
        "tmp_mb": None if glidein.scratch else glidein.disk,
        "whole_node": "" if glidein.whole_node else None,
        "chunk": _after_colons(chunk),
        "node_parts": _after_colons(node),
        "files": ",".join(files),
    }


def _after_colons(amounts: Mapping[str, object]) -> str:
    return "".join(f":{name}={value}" for name, value in amounts.items() if value)


def _headers(glidein: Glidein) -> list[str]:
    fields = header_fields(glidein)
    return [
        header.format_map(fields)
        for header in glidein.system.headers
        if all(fields[name] is not None for _, name, *_ in string.Formatter().parse(header) if name)
    ]


def _directives(glidein: Glidein) -> list[str]:
    """The name always stays. The user's come last, and may have the prefix already."""
    prefix = glidein.system.prefix
    users = (line.strip().removeprefix(prefix).strip() for line in glidein.headers)
    name, *ours = _headers(glidein)
    return [f"{prefix} {line}" for line in (name, *_kept(ours, glidein), *users)]


def _kept(lines: list[str], glidein: Glidein) -> list[str]:
    for text in glidein.omitted_headers:
        if not any(text in line for line in lines):
            raise TaskError(f"--omit-header: no header has {text!r}. --dry-run shows them.")
    return [line for line in lines if not any(text in line for text in glidein.omitted_headers)]


def _submit_command(line: str) -> tuple[str, str]:
    name, has_value, value = line.partition("=")
    if not has_value:
        raise TaskError(f"--header: {line!r} is not a submit command. Write it as NAME = VALUE.")
    return name.strip(), value.strip()


def _settings(glidein: Glidein) -> dict[str, object]:
    system = glidein.system
    condor = home_path(glidein.condor) if glidein.condor else ""
    return {
        "glidein": glidein.id,
        "collector": _word(glidein.collector),
        "condor": TARBALL if glidein.has_tarball else condor,
        "cpus": glidein.granted_cpus or f'"{system.node_cpus}"',
        "memory": glidein.granted_memory or f'"{system.node_memory}"',
        "margin_mb": glidein.margin_mb,
        "margin_percent": glidein.margin_percent,
        "gpus": glidein.gpus,
        "disk": glidein.disk or (SANDBOX_MB if system.has_schedd else ""),
        "whole_node": _flag(glidein.whole_node),
        "lifetime": glidein.walltime - glidein.grace,
        "keep_logs": _flag(glidein.keep_logs),
        "shares_files": _flag(not system.has_schedd),
        # Both are evaluated after the set-up lines.
        "scratch": _word(home_path(glidein.scratch) if glidein.scratch else f'"{system.scratch}"'),
        "wrapper": _word(glidein.wrapper or ""),
    }


def home_path(path: str) -> str:
    """A shell word for a path on the cluster, which starts at the home unless it is absolute."""
    quoted = shlex.quote(path.removeprefix("~/"))
    return quoted if path.startswith("/") else f"~/{quoted}"


def _flag(value: bool) -> str:
    return str(value).lower()


def _array(name: str, items: list[str]) -> str:
    return f"pilot_{name}=({' '.join(map(_word, items))})"


def _word(text: str) -> str:
    """One word for bash, on one line: Grid Engine reads headers anywhere in a script."""
    if text.isprintable():
        return shlex.quote(text)
    escaped = re.sub(rb"[^\w =]", lambda byte: b"\\x%02x" % ord(byte[0]), os.fsencode(text))
    return f"$'{escaped.decode()}'"
