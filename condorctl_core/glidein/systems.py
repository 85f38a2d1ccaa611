"""What differs between batch systems. The untested ones follow their manuals or source."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

# Marks a pilot's job where the batch system is HTCondor.
PILOT_ATTRIBUTE = "CondorsshPilotJob"


class PilotState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    HELD = "held"
    LEAVING = "leaving"
    ENDED = "ended"


@dataclass(frozen=True)
class System:
    """One batch system. Commands are shell, and run in the folder of a glidein.

    `headers`    each is written if all its fields have a value; see `script.header_fields`.
                 Behind a `prefix`, the first gives the job its name
    `reserved`   finds, in a user's header, what would hide a pilot from us or mislead it
    `folder`, `index`, `scratch`, `node_cpus`, `node_memory`
                 shell words for the node: the folder of the submission, the pilot's number from 1,
                 where it works by default, and what a whole node has. Empty ones are detected
    `submit`     is followed by `script`, and a user may give another
    `receipt`    finds the job id in what it prints
    `row`        finds a pilot in what `queue` prints
    `states`     a state that is missing here is shown as it is, and counts as alive
    `member`     names one pilot of an array to `remove`
    `has_schedd` pilots go by a submit file, and commands find the schedd's name in $schedd
    """

    title: str
    headers: tuple[str, ...]
    reserved: str
    folder: str
    index: str
    submit: str
    receipt: str
    queue: str
    row: str
    states: Mapping[PilotState, str]
    remove: str
    member: str
    prefix: str = ""
    script: str = "job.sh"
    scratch: str = "${TMPDIR:-/tmp}"
    node_cpus: str = ""
    node_memory: str = ""
    has_schedd: bool = False
    is_tested: bool = False


_SLURM = System(
    title="Slurm",
    is_tested=True,
    prefix="#SBATCH",
    headers=(
        "--job-name={name}",
        "--array=1-{array}",
        "--partition={partition}",
        "--time={clock}",
        "--nodes=1",
        "--ntasks=1",
        "--cpus-per-task={cpus}",
        "--mem={job_mb}M",
        "--mem-per-cpu={core_mb}M",
        "--mem=0{all_memory}",
        "--gres=gpu:{gpus}",
        "--tmp={tmp_mb}M",
        "--exclusive{whole_node}",
        "--output=batch.log",
        "--open-mode=append",
    ),
    reserved=r"--(job-name|array|time|clusters?)\b(?!-)|-[JatM]",
    folder="$SLURM_SUBMIT_DIR",
    index="$SLURM_ARRAY_TASK_ID",
    node_cpus="$SLURM_CPUS_ON_NODE",
    # With --mem=0, no variable tells.
    node_memory='$(sinfo --all --noheader --nodes="$SLURMD_NODENAME" --format=%m | head -n 1)',
    submit="sbatch --parsable",
    receipt=r"^(?:Submitted batch job )?(\d+)(?:;.*)?$",
    # A user's SQUEUE_* variables would hide pilots, which would then pass for dead.
    queue="unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS "
    "SQUEUE_STATES; squeue --all --array --noheader --user=\"$(id -un)\" --format='%F|%K|%j|%T|%R'",
    row=r"^(?P<job>\d+)\|(?:(?P<index>\d+)|N/A)\|(?P<name>[^|\n]*)\|(?P<state>\w+)\|(?P<place>.*)",
    states={
        PilotState.WAITING: "PENDING|CONFIGURING|REQUEUED",
        PilotState.RUNNING: "RUNNING",
        PilotState.HELD: "SUSPENDED|STOPPED|REQUEUE_HOLD|RESV_DEL_HOLD",
        PilotState.LEAVING: "COMPLETING",
    },
    remove="scancel",
    member="{job}_{index}",
)

_PBS = System(
    title="PBS",
    prefix="#PBS",
    headers=(
        "-N {name}",
        "-J 1-{array}",
        "-q {partition}",
        "-l walltime={clock}",
        "-l select=1{chunk}",
        "-l place=exclhost{whole_node}",
        "-S /bin/bash",
        "-j oe",
        "-o batch.log",
    ),
    reserved=r"-[NJ]|(\S+,)?walltime=",
    folder="$PBS_O_WORKDIR",
    index="$PBS_ARRAY_INDEX",
    submit="qsub",
    receipt=r"^(\d+)(?:\[\])?(?:\.\S+)?$",
    queue='qstat -t -w -n -1 -u "$(id -un)"',
    row=r"^(?P<job>\d+)(?:\[(?P<index>\d+)\])?(?:\.\S*)?(?: +\S+){2} +(?P<name>\S+)(?: +\S+){5}"
    r" +(?P<state>[A-Z]) +\S+ *(?P<place>\w[\w.-]*)?",
    states={
        PilotState.WAITING: "[QTW]",
        PilotState.RUNNING: "R",
        PilotState.HELD: "[HSU]",
        PilotState.LEAVING: "E",
        PilotState.ENDED: "[FX]",
    },
    remove="qdel",
    member="{job}[{index}]",
)

_TORQUE = replace(
    _PBS,
    title="Torque",
    # There is none for disk: `file` would limit each file's size.
    headers=(
        "-N {name}",
        "-t 1-{array}",
        "-q {partition}",
        "-l walltime={clock}",
        "-l nodes=1{node_parts}",
        "-l mem={total_mb}mb",
        "-n{whole_node}",
        "-S /bin/bash",
        "-j oe",
        "-o batch.log",
    ),
    reserved=r"-[Ntw]|(\S+,)?walltime=",
    index="$PBS_ARRAYID",
    queue='qstat -t -n -1 -u "$(id -un)"',
    # A member of an array has its index after its name, and that is cut at 16 characters.
    row=r"^(?P<job>\d+)(?:\[(?P<index>\d+)\])?(?:\.\S*)?(?: +\S+){2} +(?P<name>\S+)(?(index)-\d+)"
    r"(?: +\S+){5} +(?P<state>[A-Z]) +\S+ *(?P<place>\w[\w.-]*)?",
    states={**_PBS.states, PilotState.ENDED: "C"},
)

_GRID_ENGINE = System(
    title="Grid Engine",
    prefix="#$",
    headers=(
        "-N {name}",
        "-t 1-{array}",
        "-q {partition}",
        "-l h_rt={clock}",
        "-pe {parallel_environment} {several_cpus}",
        "-l h_vmem={slot_mb}M",
        "-l gpu={gpus}",
        "-l exclusive=true{whole_node}",
        "-S /bin/bash",
        "-cwd",
        # Otherwise qdel kills at once, and leaves no time to clean up.
        "-notify",
        "-j y",
        "-o batch.log",
    ),
    reserved=r"-(N|t|wd)\b|(\S+,)?h_rt=",
    folder="$PWD",
    index="$SGE_TASK_ID",
    submit="qsub -terse",
    receipt=r"^(?:Your job(?:-array)? )?(\d+)(?:[. ].*)?$",
    # The plain listing cuts names at 10 characters.
    queue='qstat -xml -g d -u "$(id -un)"',
    row=r"<JB_job_number>(?P<job>\d+)<(?s:.*?)<JB_name>(?P<name>[^<]*)<(?s:.*?)"
    r"<state>(?P<state>\w+)<(?s:<queue_name>[^<@]*@(?P<place>[^<]*)|<tasks>(?P<index>\d+)|.)*?"
    r"</job_list>",
    states={
        PilotState.LEAVING: "d.*",
        PilotState.HELD: ".*[EhsST].*",
        PilotState.WAITING: "R?qw?",
        PilotState.RUNNING: "R?[rt]",
    },
    remove="qdel",
    member="{job} -t {index}",
)

_LSF = System(
    title="LSF",
    prefix="#BSUB",
    headers=(
        "-J {name}{single}",
        '-J "{name}[1-{array}]"',
        "-q {partition}",
        "-W {minutes}{reference_host}",
        "-n {cpus}",
        '-R "span[hosts=1]"',
        # Without a unit and /host, both would depend on the site's settings.
        '-R "rusage[mem={total_mb}MB/host]"',
        "-M {total_mb}MB",
        '-R "select[tmp>{tmp_mb}MB]"',
        '-gpu "num={gpus}"',
        "-x{whole_node}",
        "-o batch.log",
    ),
    reserved=r"-[JW]\b",
    folder="$LS_SUBCWD",
    index="$LSB_JOBINDEX",
    submit="bsub",
    # bsub reads headers from its stdin only.
    script="<job.sh",
    receipt=r"^Job <(\d+)> is submitted",
    # Some sites make bjobs fail when there are no jobs.
    queue="jobs=$(bjobs -noheader -o \"jobid jobindex stat job_name first_host delimiter='|'\" "
    '2>&1) || case $jobs in *"No unfinished job found"*) ;; *) echo "$jobs" >&2; exit 1 ;; esac; '
    'echo "$jobs"',
    row=r"^(?P<job>\d+)\|(?:0|(?P<index>\d+))\|(?P<state>\w+)\|(?P<name>[\w-]+)(?:\[\d+\])?\|"
    r"(?P<place>\w.*)?",
    states={
        PilotState.WAITING: "PEND|WAIT|PROV",
        PilotState.RUNNING: "RUN",
        PilotState.HELD: "[PSU]SUSP",
        PilotState.ENDED: "DONE|EXIT",
    },
    remove="bkill",
    member="{job}[{index}]",
)

_HTCONDOR = System(
    title="HTCondor",
    is_tested=True,
    has_schedd=True,
    headers=(
        "executable = job.sh",
        "number = $(Process) + 1",
        "arguments = $INT(number)",
        "should_transfer_files = YES",
        "transfer_input_files = {files}",
        "encrypt_input_files = token",
        "transfer_output_files = debug",
        "output = pilot.$INT(number).log",
        "stream_output = true",
        "error = batch.log",
        "request_cpus = TARGET.Cpus{all_cpus}",
        "request_memory = TARGET.Memory{all_memory}",
        "requirements = TARGET.Cpus == TARGET.TotalCpus{whole_node}",
    ),
    reserved=rf"(?i:(\+|MY\.){PILOT_ATTRIBUTE}|number\s*=)",
    folder="$PWD",
    index="$1",
    scratch="$PWD",
    node_cpus="$(sed -n 's/^Cpus = //p' \"$_CONDOR_MACHINE_AD\")",
    node_memory="$(sed -n 's/^Memory = //p' \"$_CONDOR_MACHINE_AD\")",
    submit='on_schedd "$schedd" condor_submit -terse',
    script="job.sub",
    receipt=r"(?:^|submitted to cluster )(\d+)\.(?:0 - |$)",
    queue='on_schedd "$schedd" condor_q "$(id -un)" '
    f"-constraint '{PILOT_ATTRIBUTE} =!= undefined' -af:j ProcId+1 {PILOT_ATTRIBUTE} JobStatus "
    "'RemoteHost ?: HoldReason ?: \"\"'",
    row=r"^(?P<job>\d+\.\d+) (?P<index>\d+) (?P<name>\S+) (?P<state>\d) ?"
    r"(?:slot\S*@)?(?P<place>.*)",
    states={
        PilotState.WAITING: "1",
        PilotState.RUNNING: "2",
        PilotState.HELD: "[57]",
        PilotState.LEAVING: "[36]",
        PilotState.ENDED: "4",
    },
    remove='on_schedd "$schedd" condor_rm',
    member="{job}",
)

SYSTEMS = {
    "slurm": _SLURM,
    "htcondor": _HTCONDOR,
    "pbs": _PBS,
    "torque": _TORQUE,
    "sge": _GRID_ENGINE,
    "lsf": _LSF,
}
