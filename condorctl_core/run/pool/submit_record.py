"""What a job keeps in its folder, so that it can be submitted again.

A debug job is queued from it too, so the lines that set up the command set up the user's shell.
`condor_submit -interactive` would replace the runner. That shell's terminal is made on the node
only, and keys travel in one session, so that all transports serve.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from condorctl_core.condor.submit import plain_name
from condorctl_core.model.config import Config
from condorctl_core.model.prepared import PreparedJob, Submission

SUBMIT_RECORD_FILE = "order.json"

# The keys of a config that shape submit text.
_POLICY_KEYS = {
    *("extra_submit_attributes", "gpu_submit_attributes", "submit_commands"),
    *("runtime_attribute", "max_runtime"),
    *("gpu_tiers", "gpu_pin", "host_domain", "required_arch"),
    *("max_memory", "max_disk", "node_retries"),
}


@dataclass(frozen=True)
class SubmitRecord:
    """All that it takes to submit a job again. It lies in the job's folder, not in the journal.

    `publications` make its copies in the staging folder.
    """

    submission: Submission
    policy: dict[str, Any]
    options: tuple[str, ...]
    publications: tuple[str, ...] = ()

    @classmethod
    def of(cls, job: PreparedJob, config: Config, options: Sequence[str]) -> "SubmitRecord":
        submission = replace(job.submission, name=plain_name(job.submission.name))
        policy = config.model_dump(mode="json", include=_POLICY_KEYS)
        publications = (step for step in job.preparations if step.split()[0].endswith("_publish"))
        return cls(submission, policy, tuple(options), tuple(publications))

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()
