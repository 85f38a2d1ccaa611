"""Renders the configuration of a pilot's daemons. pilot.sh puts what the node tells before it."""

from condorctl_core.condor.classad import all_of, literal
from condorctl_core.glidein.specification import MEMORY_STEP_MB, Glidein
from condorctl_core.glidein.systems import PILOT_ATTRIBUTE

_FIXED = """\
DAEMON_LIST = MASTER, STARTD
USER_CONFIG_FILE =
LOG = $(LOCAL_DIR)/log
EXECUTE = $(LOCAL_DIR)/execute
SPOOL = $(LOCAL_DIR)/spool
LOCK = $(LOCAL_DIR)/lock
RUN = $(LOCK)
STARTD_ARGS = -pidfile $(RUN)/startd.pid
PREEN =
MAIL = /bin/true
RUNBENCHMARKS = False
ENABLE_KERNEL_TUNING = False
BASE_CGROUP =
# Kerberos and AFS keep their tickets there.
DISCARD_SESSION_KEYRING_ON_STARTUP = False

# Only the startd is advertised, so the token need allow no more.
MASTER.COLLECTOR_HOST =
# One port, and not the one that another HTCondor on this node has.
USE_SHARED_PORT = True
SHARED_PORT_PORT = 0

SEC_TOKEN_DIRECTORY = $(LOCAL_DIR)/tokens
SEC_TOKEN_SYSTEM_DIRECTORY = $(SEC_TOKEN_DIRECTORY)
SEC_PASSWORD_DIRECTORY = $(SPOOL)
SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS
SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_ENCRYPTION = REQUIRED
SEC_DEFAULT_INTEGRITY = REQUIRED
# A schedd gets in by the secret of its match, and nobody else does.
SEC_ENABLE_MATCH_PASSWORD_AUTHENTICATION = True
ALLOW_DAEMON = condor@family, condor@child, submit-side@matchsession
ALLOW_WRITE = $(ALLOW_DAEMON)
ALLOW_READ = $(ALLOW_DAEMON)

use FEATURE : PartitionableSlot
# Otherwise one greedy job makes the batch system kill the pilot, with all its jobs.
use POLICY : Hold_If_Memory_Exceeded
STARTER_UPDATE_INTERVAL = 20
STARTD_ATTRS = $(STARTD_ATTRS) CondorsshPilot CondorsshPilotLeaves
"""


def daemon_config(glidein: Glidein) -> str:
    settings = {
        "COLLECTOR_HOST": glidein.collector,
        "CCB_ADDRESS": glidein.collector if glidein.use_ccb else "",
        "PILOT_OWNER": glidein.owner or "anybody",
        "START": _start(glidein),
        "STARTD_NOCLAIM_SHUTDOWN": glidein.idle,
        # An unclaimed startd looks at the clock only when it updates the collector.
        "UPDATE_INTERVAL": min(300, max(1, glidein.idle // 5)),
        "MachineMaxVacateTime": glidein.grace // 3,
        "PILOT_STOP_SECONDS": glidein.grace // 2,
        "JOB_INHERITS_STARTER_ENVIRONMENT": " ".join(glidein.environment) or "False",
        # With the prefix, a label cannot be taken for a setting of the same name.
        "SLOT1_STARTD_ATTRS": " ".join(glidein.labels),
        **{f"SLOT1_{name}": literal(value) for name, value in glidein.labels.items()},
    }
    gpus = "use FEATURE : GPUs" if glidein.gpus else "STARTD_DETECT_GPUS = False"
    debug = ["ALL_DEBUG = D_FULLDEBUG"] if glidein.keep_logs else []
    lines = [f"{name} = {value}" for name, value in settings.items()]
    return "\n".join([_FIXED, *lines, gpus, *debug, *glidein.settings, ""])


def _start(glidein: Glidein) -> str:
    conditions = [
        f"TARGET.{PILOT_ATTRIBUTE} =?= undefined",
        "time() + (TARGET.AllowedExecuteDuration ?: 0) < MY.CondorsshPilotLeaves",
    ]
    if glidein.owner:
        conditions.append(f"TARGET.{is_owned_by(glidein.owner)}")
    if job := glidein.meant_for:
        # Small jobs that are ahead in the queue would take the room of the large ones.
        memory = job.memory_mb // 2 if job.memory_mb > MEMORY_STEP_MB else 0
        conditions.append(
            f"TARGET.RequestCpus >= {job.cpus} && TARGET.RequestMemory >= {memory} "
            f"|| time() > $(PILOT_STARTED) + {glidein.idle // 2}"
        )
        if job.gpus:
            conditions.append("(TARGET.RequestGPUs ?: 0) > 0")
    return all_of(conditions)


def is_owned_by(owner: str) -> str:
    return f"{'User' if '@' in owner else 'Owner'} == {literal(owner)}"
