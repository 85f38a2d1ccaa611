"""What the rules' texts show of their software, before any job can be rendered."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from string import Formatter
from typing import Any

from condorctl_core.model.task import Software
from condorctl_core.project.texts.mentions import named_paths
from condorctl_core.project.wording import Say
from condorctl_core.software.laptop import may_run_scripts
from condorctl_core.software.recipes.conda import CondaEnvironment
from condorctl_core.software.recipes.twin import Twin
from condorctl_core.software.texts.commands import (
    CODE,
    Uses,
    as_calls,
    in_script,
    in_shell,
    in_source,
)
from condorctl_core.units import MB
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Rule
from snakemake_executor_plugin_condorssh.render.software import (
    Need,
    Provision,
    PythonNeed,
    SoftwareChooser,
)

_FIELD = re.compile(r"\{\{|\}\}|\{([^{}:!]*)[^{}]*\}")
_OF_ONE_JOB = re.compile(r"(input|output|log|wildcards|threads|resources)\b")
_INTERPRETERS = {".r": "Rscript", ".rmd": "Rscript", ".jl": "julia", ".rs": "rust-script"}


def survey(chooser: SoftwareChooser, jobs: Iterable[Job], say: Say) -> list[Software]:
    """Warns of what cannot be sent, and gives the environments that jobs are sure to share."""
    found: dict[str, Software] = {}
    needs: dict[Rule, Need] = {}
    # A rule's `conda:` may depend on wildcards.
    for job in {(job.rule, internals.software.directive_of(job)): job for job in jobs}.values():
        need = needs[job.rule] = needs.get(job.rule) or _need_of(job.rule)
        internals.rules.require_features(job.rule)
        provision = chooser.provide(job, need, Uses(), is_survey=True)
        warn_of_unsendable(job, provision, say)
        sent = (getattr(one, "sent", one) for one in provision.software)
        shared = (one for one in sent if isinstance(one, CondaEnvironment | Twin))
        found |= {one.fingerprint: one for one in shared}
    return list(found.values())


def warn_of_unsendable(job: Job, provision: Provision, say: Say) -> None:
    """A program in the project travels as its other files do."""
    choice, name = provision.choice, job.rule.name
    outside = {one for one in choice.unsendable if not Path(one).is_relative_to(Path.cwd())}
    warnings = replace(choice, unsendable=outside).warnings(
        f"Rule {name}", ", or add `localrule: True`"
    )
    if warnings:
        say((name, "unsendable"), "\n".join(warnings))


def filled(template: str, values: Mapping[str, Any]) -> str:
    """With the fields that are plain text for all jobs. Any other becomes a shell variable."""

    def text_of(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0][0]
        value = None
        with suppress(LookupError, AttributeError, TypeError, ValueError):
            value = (
                None
                if _OF_ONE_JOB.match(found[1])
                else Formatter().get_field(found[1], (), values)[0]
            )
        return str(value) if isinstance(value, str | Path) else "$_"

    return _FIELD.sub(text_of, template)


def _need_of(rule: Rule) -> Need:
    kind, text = internals.rules.kind(rule), filled(*internals.rules.template(rule))
    if kind == "run":
        return Need(in_source(internals.rules.run_source(rule)), PythonNeed.FOR_A_BODY)
    if kind == "script":
        suffix = os.path.splitext(text)[1].lower()
        uses = _in_file(os.path.join(str(rule.basedir), text))
        uses |= as_calls(filter(None, [_INTERPRETERS.get(suffix)]))
        return Need(uses, PythonNeed.FOR_A_SCRIPT if suffix == ".py" else None)
    uses = in_shell(text)
    if may_run_scripts(uses):
        for name in filter(CODE.fullmatch, dict.fromkeys(named_paths(text))):
            uses |= _in_file(name)
    return Need(uses)


def _in_file(name: str) -> Uses:
    with suppress(OSError):
        if os.path.isfile(name) and os.path.getsize(name) <= MB:
            return in_script(name, Path(name).read_text(errors="replace"))
    return Uses()
