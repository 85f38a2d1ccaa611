"""Some packages of an environment, with stand-ins for the others."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, combinations, islice
from typing import Any

from condorctl_core.errors import SoftwareError
from condorctl_core.model.task import Bundle, Ingredient, Software
from condorctl_core.software.builds.cache import fingerprint_of
from condorctl_core.software.recipes.stand_ins import StandIns

# For these libraries, 300347a sent some of these modules, and its keys have counted them.
_ADDED_BY_300347A = {
    "pandas": "matplotlib openpyxl xlsxwriter xlrd pyarrow fastparquet tabulate jinja2 scipy "
    "tables lxml bs4 html5lib sqlalchemy zstandard",
    "polars": "pandas pyarrow numpy",
    "seaborn": "scipy statsmodels",
    "xarray": "netCDF4 h5netcdf scipy zarr",
    "plotly": "kaleido",
    "altair": "vl_convert",
    "bs4": "lxml html5lib",
    "torch": "numpy tensorboard",
    "lightning": "tensorboard tensorboardX",
    "pytorch_lightning": "tensorboard tensorboardX",
    "transformers": "torch accelerate sentencepiece PIL torchvision",
}
_MOST_EARLIER_KEYS = 400

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Selection:
    """It passes for `sent`. Only that counts in the `key`, so a new package leaves it as it is.

    `fallback` is the same without the optional packages, if it has any. `other_keys` gives the
    keys of other selections that will do, and is told whether those of 300347a are wanted.
    """

    sent: Software
    key: str
    stand_ins: StandIns | None
    other_keys: Callable[[bool], Iterable[str]]
    fallback: "Selection | None" = None
    _earlier: dict[bool, list[str]] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "sent"), name)

    @cached_property
    def fingerprint(self) -> str:
        parts = filter(None, [self.sent, self.stand_ins, self.fallback])
        return fingerprint_of("selection", [part.fingerprint for part in parts])

    def earlier_keys(self, of_300347a: bool) -> list[str]:
        if of_300347a not in self._earlier:
            keys = dict.fromkeys(islice(self.other_keys(of_300347a), _MOST_EARLIER_KEYS))
            self._earlier[of_300347a] = [key for key in keys if key != self.key]
        return self._earlier[of_300347a]

    def without_stand_ins(self) -> "Selection":
        fallback = self.fallback and self.fallback.without_stand_ins()
        return replace(self, stand_ins=None, fallback=fallback)

    def describe(self) -> list[Ingredient]:
        return self.sent.describe()

    def build(self, arch: str) -> Bundle:
        try:
            bundle = self.sent.build(arch)
        except SoftwareError as error:
            if not self.fallback:
                raise
            _log.debug("Trying without the optional packages. %s", error)
            return self.fallback.build(arch)
        if not self.stand_ins:
            return bundle
        first = self.stand_ins.build(arch)
        return replace(
            bundle,
            files={**first.files, **bundle.files},
            install=f"{first.install}\n{bundle.install}",
            unpacked_bytes=first.unpacked_bytes + bundle.unpacked_bytes,
        )


def modules_added_by_300347a(
    is_sent: Callable[[str], bool], would_add: Callable[[str], bool]
) -> Iterator[tuple[str, ...]]:
    """Each choice that it may have made by a job's text, the small ones first."""
    libraries = filter(is_sent, _ADDED_BY_300347A)
    listed = {name for library in libraries for name in _ADDED_BY_300347A[library].split()}
    modules = sorted(filter(would_add, listed))
    return chain.from_iterable(combinations(modules, size) for size in range(len(modules) + 1))
