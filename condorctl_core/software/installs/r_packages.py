"""The R packages of a conda environment, and which of them a job gets."""

import re
from collections.abc import Collection, Iterable
from functools import cache

from condorctl_core.laptop.files import text_of
from condorctl_core.software.installs.prefix import Member, Prefix
from condorctl_core.software.registries.package import reachable
from condorctl_core.units import MB

R = "r-base"
LIBRARY = "lib/R/library"

# As downloaded, with its dependencies.
_LARGEST_SUGGESTED = 20 * MB
_FOR_DEVELOPERS = frozenset(
    {"BiocStyle", "covr", "devtools", "knitr", "lintr", "pkgdown", "pkgload", "rmarkdown"}
    | {"roxygen2", "spelling", "testthat", "tinytest", "usethis", "vdiffr"}
)


@cache
def r_packages(prefix: Prefix) -> dict[str, str | None]:
    """Each with its conda package, or None if R itself has installed it. Not those of base R."""
    folders = (file.parent.name for file in (prefix.folder / LIBRARY).glob("*/DESCRIPTION"))
    owners = {path: name for name, record in prefix.records.items() for path in record.placed}
    found = {name: owners.get(f"{LIBRARY}/{name}") for name in sorted(folders)}
    return {name: owner for name, owner in found.items() if owner != R}


def conda_packages_of(prefix: Prefix, names: Iterable[str]) -> frozenset[Member]:
    return frozenset(filter(None, map(r_packages(prefix).get, names)))


def belongs_to_r(prefix: Prefix) -> frozenset[Member]:
    """R, its packages, and those that only gather some, such as r-essentials."""
    by_name = (name for name in prefix.records if name.startswith(("r-", "bioconductor-")))
    return conda_packages_of(prefix, r_packages(prefix)).union(by_name)


def with_needed(prefix: Prefix, names: Iterable[str]) -> list[str]:
    """Those that are installed, with all that they load."""
    starts = sorted(r_packages(prefix).keys() & names)
    return reachable(starts, lambda name: _listed(prefix, name, "Depends|Imports"))


def suggested(prefix: Prefix, names: Collection[str], refused: Collection[str]) -> list[str]:
    """The small packages that these use if they are there, with all that those load."""

    def closure(some: Iterable[str]) -> frozenset[Member]:
        return prefix.closure(conda_packages_of(prefix, some))

    sent, found = closure(names) | prefix.closure(prefix.records.keys() & {R}), []
    wishes = {wish for name in names for wish in _listed(prefix, name, "Suggests")}
    for wish in sorted(wishes.difference(names, _FOR_DEVELOPERS)):
        loaded = with_needed(prefix, [wish])
        more = (one for one in closure(loaded) - sent if isinstance(one, str))
        is_small = sum(prefix.records[one].size for one in more) <= _LARGEST_SUGGESTED
        if is_small and not any(name in refused for name in loaded):
            found += loaded
    return found


def _listed(prefix: Prefix, name: str, fields: str) -> list[str]:
    """The installed packages in these fields of its description."""
    text = text_of(prefix.folder / LIBRARY / name / "DESCRIPTION")
    values = re.findall(rf"^(?:{fields}):(.*(?:\n[ \t].*)*)", text, re.MULTILINE)
    words = re.findall(r"[A-Za-z][\w.]*", " ".join(values))
    return [word for word in words if word in r_packages(prefix)]
