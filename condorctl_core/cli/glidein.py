"""`glidein`: add nodes to a pool, by pilots in another batch system."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from condorctl_core.cli.options import JsonOption, connect
from condorctl_core.cli.output import note, print_json, print_table, say
from condorctl_core.cli.resource_options import Text, Texts, option
from condorctl_core.errors import SubmitError
from condorctl_core.text import counted

if TYPE_CHECKING:
    from condorctl_core.glidein.idtoken import Token
    from condorctl_core.glidein.pilots import Pilot
    from condorctl_core.glidein.specification import Glidein
    from condorctl_core.remote.access_point import AccessPoint

_MOST_FROM_QUEUE = 10

app = typer.Typer(rich_markup_mode=None, add_completion=False)


@app.callback()
def _overview() -> None:
    """Add nodes to a pool, by pilots in another batch system.

    Pilots go to Slurm or another HTCondor, or, untested, to PBS, Torque, Grid Engine or LSF. In
    these commands, --config describes the login to that batch system.

    \b
    Example:
      condorctl-core glidein submit --config hpc.yaml --system slurm --count 4 \\
        --collector cm.example.org --token pilot.token --condor condor.tar.gz
      condorctl-core glidein list --config hpc.yaml
    """


LoginOption = Annotated[
    Path | None, option("--config", "FILE", "The config of the batch system's login host.")
]
IdsArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="ID", help="Glideins (1a2b3c4d) or single pilots (1a2b3c4d.2)."),
]


@app.command("submit")
def submit(
    system: Annotated[
        str,
        option("--system", "NAME", "slurm or htcondor; untested: pbs, torque, sge, lsf."),
    ],
    collector: Annotated[str, option("--collector", "HOST[:PORT]", "Of the pool to join.")],
    token_file: Annotated[Path, option("--token", "FILE", "Your token for that pool, here.")],
    condor: Annotated[
        Text, option("--condor", "PATH", "HTCondor's installation or tarball, on the cluster.")
    ] = None,
    from_queue: Annotated[
        bool, option("--from-queue", None, "Submit the pilots that your idle jobs need.")
    ] = False,
    pool_config: Annotated[
        Path | None, option("--pool-config", "FILE", "For --from-queue. Otherwise the usual one.")
    ] = None,
    count: Annotated[int | None, option("--count", "N", "Pilots. Otherwise 1.")] = None,
    cpus: Annotated[int | None, option("--cpus", "N", "Of each. Otherwise 1.", min=1)] = None,
    memory: Annotated[Text, option("--memory", "SIZE", "Of each. Otherwise 2GB a CPU.")] = None,
    memory_per_cpu: Annotated[
        Text, option("--memory-per-cpu", "SIZE", "With --memory, adds CPUs to reach that.")
    ] = None,
    margin: Annotated[
        str, option("--memory-margin", "SIZE|N%", "Memory that is not offered to jobs.")
    ] = "5%",
    gpus: Annotated[int | None, option("--gpus", "N", "Of each.", min=0)] = None,
    disk: Annotated[
        Text, option("--disk", "SIZE", "Of each. Otherwise what is free, or 4 GB under HTCondor.")
    ] = None,
    whole_node: Annotated[
        bool, option("--whole-node", None, "A node each, with all its CPUs and memory.")
    ] = False,
    partition: Annotated[Text, option("--partition", "NAME", "Or queue.")] = None,
    pe: Annotated[str, option("--pe", "NAME", "Grid Engine's parallel environment.")] = "smp",
    walltime: Annotated[str, option("--walltime", "TIME", "A bare number is minutes.")] = "4h",
    reference_host: Annotated[
        Text, option("--reference-host", "NAME", "LSF scales the walltime by this host's speed.")
    ] = None,
    idle: Annotated[str, option("--idle", "TIME", "Leave after this long with no job.")] = "10m",
    scratch: Annotated[
        Text, option("--scratch", "DIR", "Where pilots work. Otherwise the node's $TMPDIR.")
    ] = None,
    owner: Annotated[
        Text, option("--owner", "USER", "Whose jobs run, or `anybody`. Otherwise the token's.")
    ] = None,
    labels: Annotated[Texts, option("--label", "NAME=TEXT", "Advertised. Repeatable.")] = None,
    variables: Annotated[
        Texts, option("--env", "NAME=VALUE", "For pilots and their jobs. Repeatable.")
    ] = None,
    headers: Annotated[
        Texts, option("--header", "LINE", "As in --header=--account=lab. Repeatable.")
    ] = None,
    omitted: Annotated[
        Texts, option("--omit-header", "TEXT", "Drop the headers that hold it. Repeatable.")
    ] = None,
    setup: Annotated[Texts, option("--setup", "SHELL", "Runs first. Repeatable.")] = None,
    wrapper: Annotated[
        Text, option("--wrapper", "SHELL", "Runs the pilot, as `apptainer exec el9.sif` does.")
    ] = None,
    closing: Annotated[Texts, option("--closing", "SHELL", "Runs last. Repeatable.")] = None,
    start_script: Annotated[
        Path | None,
        option("--start-script", "FILE", 'Yours, here. In it, "$@" is the usual pilot.'),
    ] = None,
    submit_command: Annotated[
        Text, option("--submit-command", "SHELL", "In place of sbatch, qsub and the like.")
    ] = None,
    settings: Annotated[
        Texts, option("--condor-setting", "LINE", "For the daemons' configuration. Repeatable.")
    ] = None,
    no_ccb: Annotated[
        bool, option("--no-ccb", None, "The pool connects to the nodes, with no broker.")
    ] = False,
    keep_logs: Annotated[
        bool, option("--keep-logs", None, "Keep the daemons' debug logs.")
    ] = False,
    dry_run: Annotated[bool, option("--dry-run", None, "Only print the batch script.")] = False,
    config: LoginOption = None,
) -> None:
    """Submit pilots, and print the id of this glidein.

    A pilot joins the pool as a node that runs only your jobs. It leaves when it is idle, or
    shortly before its walltime. The pool's administrator must allow you ADVERTISE_STARTD.

    With --from-queue, your idle jobs decide the pilots' sizes and number. Then --cpus, --memory
    and --gpus are the most for one pilot, and --count (10) the most that wait or run at once.

    \b
    Example:
      (umask 077; ssh ap.example.org condor_token_fetch -lifetime 604800 \\
        -authz READ -authz ADVERTISE_STARTD >pilot.token)
      condorctl-core glidein submit --config hpc.yaml --system slurm \\
        --collector cm.example.org --token pilot.token --condor condor.tar.gz \\
        --count 4 --cpus 8 --memory 32GB --walltime 12h
    """
    from condorctl_core.glidein.idtoken import read_token
    from condorctl_core.glidein.specification import Glidein
    from condorctl_core.laptop.liveness import one_at_a_time

    if pool_config and not from_queue:
        raise typer.BadParameter("it needs --from-queue.", param_hint="--pool-config")
    if count is None:
        count = _MOST_FROM_QUEUE if from_queue else 1
    token = read_token(token_file)
    margin_mb, margin_percent = _margin(margin)
    glidein = Glidein(
        system_name=system.lower(),
        collector=collector,
        condor=condor,
        owner=None if owner == "anybody" else owner or token.identity,
        count=count,
        cpus=cpus,
        memory=_amount("--memory", memory) or None,
        memory_per_cpu=_amount("--memory-per-cpu", memory_per_cpu) or None,
        margin_mb=margin_mb,
        margin_percent=margin_percent,
        gpus=gpus or 0,
        disk=_amount("--disk", disk) or None,
        whole_node=whole_node,
        partition=partition,
        parallel_environment=pe,
        walltime=_amount("--walltime", walltime, is_time=True),
        reference_host=reference_host,
        idle=_amount("--idle", idle, is_time=True),
        scratch=scratch,
        labels=_pairs("--label", labels),
        environment=_pairs("--env", variables),
        headers=tuple(headers or ()),
        omitted_headers=tuple(omitted or ()),
        settings=tuple(settings or ()),
        setup=tuple(setup or ()),
        wrapper=wrapper,
        closing=tuple(closing or ()),
        start_script=_read_script(start_script) if start_script else None,
        submit_command=submit_command,
        use_ccb=not no_ccb,
        keep_logs=keep_logs,
    )
    for warning in token.warnings(glidein.walltime):
        note(warning)
    if not glidein.system.is_tested:
        note(
            f"Pilots for {glidein.system.title} follow its manual, and are untested. Try one first."
        )
    if dry_run and not from_queue:
        _print_script(glidein, config)
        return
    with one_at_a_time("glidein submit") if from_queue else nullcontext(), connect(config) as login:
        glideins = _for_idle_jobs(glidein, gpus, login, pool_config) if from_queue else [glidein]
        if not dry_run:
            _submit_each(glideins, token, login)
            return
    for one in glideins:
        note(f"Would submit {_described(one)}.")
        _print_script(one, config)


@app.command("list")
def list_pilots(
    ids: IdsArgument = None, config: LoginOption = None, as_json: JsonOption = False
) -> None:
    """Show your pilots, with the last thing that each has said.

    \b
    Example:
      condorctl-core glidein list --config hpc.yaml
    """
    from condorctl_core.glidein.cluster import Cluster

    with connect(config) as login:
        pilots = Cluster(login).pilots(ids or ())
    if as_json:
        print_json(list(map(_as_json, pilots)))
    elif pilots:
        rows = ((p.id, p.job or "-", p.state, p.place or "-", p.message or "-") for p in pilots)
        print_table(("PILOT", "JOB", "STATE", "WHERE", "LAST MESSAGE"), rows)
    else:
        say(f"There are no pilots on {login.config.address}.")


@app.command("logs")
def logs(
    name: Annotated[str, typer.Argument(metavar="ID", help="A glidein or a single pilot.")],
    config: LoginOption = None,
) -> None:
    """Print what pilots and the batch system have logged.

    \b
    Example:
      condorctl-core glidein logs --config hpc.yaml 1a2b3c4d.2
    """
    from condorctl_core.glidein.cluster import Cluster

    with connect(config) as login:
        say(Cluster(login).logs(name).rstrip() or f"{name} has logged nothing yet.")


@app.command("rm")
def remove(
    ids: IdsArgument = None,
    everything: Annotated[bool, option("--all", None, "All your pilots.")] = False,
    config: LoginOption = None,
) -> None:
    """Remove pilots, and no other job. The pool runs their jobs again elsewhere.

    \b
    Example:
      condorctl-core glidein rm --config hpc.yaml 1a2b3c4d
    """
    from condorctl_core.glidein.cluster import Cluster

    if everything == bool(ids):
        raise typer.BadParameter("give either ids or --all.", param_hint="ID")
    with connect(config) as login:
        say(f"Removed {counted(len(Cluster(login).remove(ids or ())), 'pilot')}.")


@app.command("clean")
def clean(
    dry_run: Annotated[bool, option("--dry-run", None, "Only say what would go.")] = False,
    config: LoginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete what ended glideins left: token, logs and scratch folders.

    \b
    Example:
      condorctl-core glidein clean --config hpc.yaml --dry-run
    """
    from condorctl_core.glidein.cluster import Cluster

    with connect(config) as login:
        folders = Cluster(login).clean(dry_run)
    if as_json:
        print_json({"dry_run": dry_run, "deleted": folders})
    else:
        verb = "Would delete" if dry_run else "Deleted"
        say("\n".join(f"{verb} {folder}" for folder in folders) or "There is nothing to delete.")


def _for_idle_jobs(
    options: "Glidein", most_gpus: int | None, login: "AccessPoint", pool_config: Path | None
) -> list["Glidein"]:
    from condorctl_core.glidein.cluster import Cluster
    from condorctl_core.glidein.demand import read_idle_jobs, read_rooms
    from condorctl_core.glidein.sizing import plan

    with connect(pool_config) as pool:
        rooms = read_rooms(pool, Cluster(login).pilots(), options.collector)
        jobs = read_idle_jobs(pool, options.owner)
        whose = f"of {options.owner or 'yours'} on {pool.config.address}"
        note(f"Found {counted(jobs.total(), 'idle job')} {whose}.")
    glideins, remarks = plan(jobs, rooms, options, most_gpus)
    for remark in remarks:
        note(remark)
    return glideins


def _submit_each(glideins: list["Glidein"], token: "Token", login: "AccessPoint") -> None:
    """A cluster that refuses one size may well take the others."""
    from condorctl_core.glidein.cluster import Cluster

    refusals = []
    for glidein in glideins:
        try:
            job = Cluster(login).submit(glidein, token)
        except SubmitError as error:
            refusals.append(f"{_described(glidein)}: {error}" if glidein.meant_for else str(error))
            continue
        say(glidein.id)
        note(
            f"Submitted {_described(glidein)} as {glidein.system.title} job {job}, for the jobs of "
            f"{glidein.owner or 'anybody'}."
        )
    if len(refusals) < len(glideins):
        note("`condorctl-core glidein list` shows whether the pilots have joined.")
    if refusals:
        raise SubmitError("\n".join(refusals))


def _described(glidein: "Glidein") -> str:
    cpus, memory, gpus = glidein.granted_cpus, glidein.granted_memory, glidein.gpus
    parts = (
        cpus and counted(cpus, "CPU"),
        memory and f"{memory:,} MB",
        gpus and counted(gpus, "GPU"),
    )
    size = ", ".join(part for part in parts if part) or "a whole node"
    return f"{counted(glidein.count, 'pilot')} ({size})"


def _read_script(file: Path) -> bytes:
    from condorctl_core.glidein.specification import MAX_SCRIPT_BYTES

    with file.open("rb") as stream:
        return stream.read(MAX_SCRIPT_BYTES + 1)


def _print_script(glidein: "Glidein", config: Path | None) -> None:
    from condorctl_core.config_file import load_config
    from condorctl_core.glidein.script import batch_script, submit_file

    if glidein.system.has_schedd:
        say(submit_file(glidein, load_config(config)))
    say(batch_script(glidein).rstrip())


def _as_json(pilot: "Pilot") -> dict[str, object]:
    shown = {name: getattr(pilot, name) for name in ("id", "state", "job", "place", "message")}
    return shown | pilot.record.model_dump(include={"system", "collector", "submitted"})


def _amount(flag: str, text: Text, is_time: bool = False) -> int:
    """In MB or in seconds. 0 if it was not given."""
    from condorctl_core import units

    if text is None:
        return 0
    try:
        return units.requested_seconds(text) if is_time else units.requested_megabytes(text)
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint=flag) from None


def _margin(text: str) -> tuple[int, int]:
    """In MB and in percent, of which one is 0."""
    if percent := re.fullmatch(r"(\d{1,3}) ?%|0", text):
        return 0, int(percent[1] or 0)
    return _amount("--memory-margin", text), 0


def _pairs(flag: str, texts: Texts) -> dict[str, str]:
    for text in texts or ():
        if "=" not in text:
            raise typer.BadParameter(f"write {text!r} as NAME=VALUE.", param_hint=flag)
    return dict(text.split("=", 1) for text in texts or ())
