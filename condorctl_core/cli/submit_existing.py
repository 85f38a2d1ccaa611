"""`submit-existing`: queue a submit file of the user's own."""

import posixpath
from pathlib import Path
from typing import Annotated

import typer

from condorctl_core.cli.options import ConfigOption, SubmitOptions, connect, submit_words
from condorctl_core.cli.progress import shown_traffic
from condorctl_core.cli.submit import announce
from condorctl_core.errors import TaskError


def submit_existing(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="On the access point, or here with --upload.")
    ],
    upload: Annotated[
        bool, typer.Option("--upload", help="Send FILE and the files that it names.")
    ] = False,
    submit_options: SubmitOptions = None,
    config: ConfigOption = None,
) -> None:
    """Submit an HTCondor submit file as it is.

    A file on the access point is submitted from its own folder, and with --upload from the current
    one. The config's attributes and requirements are not added.

    \b
    Example:
      condorctl-core submit-existing /home/ada/fit/job.sub
      condorctl-core submit-existing --upload job.sub
    """
    from condorctl_core.commands import existing, program, uploading
    from condorctl_core.run import submitting

    options = submit_words(submit_options)
    if upload and not Path(file).is_file():
        raise TaskError(f"{file} is no file on this machine. Correct it, or leave out --upload.")
    with connect(config) as access_point, shown_traffic() as traffic:
        if not upload:
            relative = file.removeprefix("~/")
            found = program.probe_path(access_point, relative)
            if not found.is_file:
                raise TaskError(
                    f"{file} is no readable file on {access_point.config.address}. Correct the "
                    "path, or add --upload if it is a file on this machine."
                )
            file = posixpath.join(found.home, relative)
        with submitting.new_run(access_point, "existing", traffic) as context:
            job = existing.new_job(context, Path(file).stem)
            if upload:
                submit_file = uploading.upload(context, job, Path(file), options)
            else:
                submit_file = existing.SubmitFile(file, posixpath.dirname(file))
            announce(existing.submit_file(context, job, submit_file, options))
