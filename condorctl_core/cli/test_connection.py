"""`test-connection`: log in, and say what is there."""

from typing import TYPE_CHECKING

from condorctl_core.cli.options import ConfigOption, JsonOption, connect
from condorctl_core.cli.output import print_fields, print_json
from condorctl_core.errors import ClosedFolderError, RemoteError
from condorctl_core.text import printable

if TYPE_CHECKING:
    from condorctl_core.remote.access_point import AccessPoint


def test_connection(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Log in, and check HTCondor and the work folder.

    \b
    Example:
      condorctl-core test-connection --config pool.yaml
    """
    with connect(config) as access_point:
        report_connection(access_point, as_json)


def report_connection(access_point: "AccessPoint", as_json: bool = False) -> None:
    """Print all that could be learnt, then raise if jobs could not run."""
    from condorctl_core.condor.schedd import read_defaults
    from condorctl_core.units import format_bytes

    lines = printable(access_point.call("describe_login")).splitlines()
    login = dict(line.split("=", 1) for line in lines if "=" in line)
    version = next(iter(login.get("condor", "").split()[1:]), None)
    problem = None
    try:
        workdir, free_bytes = _probe_workdir(access_point)
    except (ClosedFolderError, RemoteError) as error:
        workdir, free_bytes, problem = access_point.config.remote_workdir, None, error
    if as_json:
        print_json(
            {
                "user": login["user"],
                "host": login["host"],
                "htcondor_version": version,
                "python_bindings": login.get("bindings"),
                "workdir": workdir,
                "workdir_writable": problem is None,
                "workdir_free_bytes": free_bytes,
            }
        )
    else:
        bindings = f"{login['bindings']} imports" if "bindings" in login else "not available"
        room = (
            "not writable" if free_bytes is None else f"writable, {format_bytes(free_bytes)} free"
        )
        print_fields(
            [
                ("User", login["user"]),
                ("Host", login["host"]),
                ("HTCondor", version or "not found"),
                ("Python bindings", f"{bindings} (not needed)"),
                ("Work folder", f"{workdir} ({room})"),
            ]
        )
    if not version:
        # Fails with the advice about missing tools.
        read_defaults(access_point)
    if problem:
        raise problem


def _probe_workdir(access_point: "AccessPoint") -> tuple[str, int]:
    config = access_point.config
    try:
        space, _, path = printable(access_point.ask("describe_workdir")).partition("\n")
    except RemoteError as error:
        raise RemoteError(
            f"The work folder {config.remote_workdir} on {config.address} is not writable: "
            f"{error.stderr.strip()}. Set `remote_workdir` to a folder of yours that has room.",
            error.stderr,
        ) from None
    blocks, block_size = map(int, space.split())
    return path.rstrip("\n"), blocks * block_size
