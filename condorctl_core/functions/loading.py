"""Restores the calls of a name that another process has left."""

import logging
import os
from concurrent.futures import Future
from datetime import datetime
from typing import Any

from condorctl_core.errors import TaskError, UnknownJobError
from condorctl_core.functions import calls, needs
from condorctl_core.functions.dispatching import Dispatcher
from condorctl_core.functions.drafting import Drafter
from condorctl_core.functions.futures import CallFuture, OpenCall, Place
from condorctl_core.functions.saved import Batch, Listing, SavedCalls
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.text import counted, printable

_log = logging.getLogger(__name__)


def choose(saved: SavedCalls, name: str, back: int) -> Listing:
    listings = saved.listings()
    if not 0 <= back < len(listings):
        raise UnknownJobError(
            printable(f"No {'further ' if listings else ''}calls named {name} were left in ")
            + f"{printable(os.getcwd())}. Load them in the folder where their executor was made, "
            "by their `job_name` or else their function's name."
        )
    listing = listings[back]
    if {place[0] for place in listing.places if place}.intersection(saved.in_use):
        raise TaskError(
            f"Another Python is still waiting for the calls named {printable(name)}. Ask it for "
            "their results, or call `detach()` on its executor."
        )
    if earlier := len(listings) - back - 1:
        _log.warning(
            "These are the calls of %s. `back=%d` gives earlier ones of that name (%s left).",
            f"{datetime.fromtimestamp(listing.header['submitted']):%Y-%m-%d %H:%M}",
            *(back + 1, counted(earlier, "set")),
        )
    saved.go_on_with(listing)
    return listing


def restore(
    name: str,
    saved: SavedCalls,
    listing: Listing,
    dispatcher: Dispatcher,
    drafter: Drafter,
    with_values: bool,
) -> list[Future[Any]]:
    saved.keep({place[0] for place in listing.places if place})
    futures: list[Future[Any]] = []
    first: dict[Batch, tuple[calls.Call, CallDraft]] = {}
    restored = []
    for position, place in enumerate(listing.places):
        futures.append(future := CallFuture())
        if place is None:
            text = f"{name} ({position}) was not sent, or has been fetched. Submit it again."
            future.set_exception(TaskError(printable(text)))
            continue
        batch, number = place
        if batch in first:
            moment, wanted = first[batch][0].moment, first[batch][0].needs
        else:
            folder = batch.plan.about["folder"]
            moment = drafter.moment(folder if os.path.isdir(folder) else "")
            wanted = needs.read(batch.plan.about["needs"], listing.header["keywords"]["pack"])
        call = calls.restored(batch, number, name, str(position), moment, wanted)
        if batch not in first:
            first[batch] = call, drafter.draft(call)
        waiting = OpenCall(call, first[batch][1], future, dispatcher.cancel)
        waiting.place, waiting.wants_value = Place(saved, batch, number), with_values
        restored.append(waiting)
    for waiting in restored:
        dispatcher.add(waiting)
    return futures
