"""Bounds the laptop's cache when a run ends, and tells of space that `clean` would free."""

from contextlib import suppress

from condorctl_core.model.config import Config
from condorctl_core.model.records import RunRecord
from condorctl_core.software.builds.cache_limit import keep_below
from condorctl_core.units import MB, format_bytes

_MUCH_IN_STORE_MB = 2048
# Of `cache_limit`. After `clean`, it takes some builds until the cache is spoken of again.
_MUCH_OF_CACHE = 0.3
LEFT_BY_CLEAN = 0.1

_PLACES = {"stored": "on the access point", "cached": "on this machine"}


def settle(config: Config, stored_bytes: int) -> dict[str, int]:
    """For a run's `traffic`: the bytes in each place that holds much."""
    much = {}
    if stored_bytes >= min(_MUCH_IN_STORE_MB, config.store_limit / 2) * MB:
        much["stored"] = stored_bytes
    limit = config.cache_limit * MB
    with suppress(OSError):
        if (cached_bytes := keep_below(limit)) >= _MUCH_OF_CACHE * limit:
            much["cached"] = cached_bytes
    return much


def space_notice(run: RunRecord) -> str:
    sizes = [
        f"{format_bytes(run.traffic[key])} {place}"
        for key, place in _PLACES.items()
        if key in run.traffic
    ]
    if not sizes:
        return ""
    return (
        f"Files and software that are kept for reuse take {' and '.join(sizes)}. "
        "`condorctl-core clean` frees what no job needs."
    )
