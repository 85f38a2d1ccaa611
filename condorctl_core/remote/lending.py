"""Lets a run use the login that was made to look at files, so that one serves both."""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager

from condorctl_core.model.config import Config
from condorctl_core.remote.access_point import AccessPoint

_kept: list[AccessPoint] = []
_lent: set[AccessPoint] = set()


def keep(config: Config) -> AccessPoint:
    """An access point that stays logged in until the process ends."""
    for access_point in _kept:
        if access_point.config == config:
            return access_point
    _kept.append(AccessPoint(config))
    atexit.register(_kept[-1].close)
    return _kept[-1]


@contextmanager
def offered(access_point: AccessPoint) -> Iterator[None]:
    """Keep another's access point for a while."""
    _kept.append(access_point)
    try:
        yield
    finally:
        _kept.remove(access_point)


def borrow(config: Config) -> AccessPoint:
    """A kept one that no other run is using, or a new one."""
    free = (one for one in _kept if one.config == config and one not in _lent)
    access_point = next(free, None) or AccessPoint(config)
    _lent.add(access_point)
    return access_point


def give_back(access_point: AccessPoint) -> None:
    _lent.discard(access_point)
    if access_point in _kept:
        access_point.interrupt()
    else:
        access_point.close()
