"""`release`: let held jobs go on."""

from condorctl_core.cli.options import JobConfigOption, WhatArgument
from condorctl_core.cli.output import say
from condorctl_core.cli.status import name_of, summary
from condorctl_core.text import counted


def release(what: WhatArgument = None, config: JobConfigOption = None) -> None:
    """Release held jobs. To give one more memory, disk or time, use `resubmit`.

    \b
    Example:
      condorctl-core release 5000
    """
    from condorctl_core.commands import control
    from condorctl_core.commands.tracking import track

    with track(what, config) as tracker:
        name = name_of(tracker, what)
        control.release(tracker.context, tracker.dagmen)
        if released := control.release(tracker.context, tracker.jobs):
            say(f"Released {counted(len(released), 'job')} of {name}.")
        else:
            say(f"No job of {name} is held: {summary(tracker.jobs)}.")
