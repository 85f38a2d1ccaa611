"""What a command's job keeps in its folder, so that it can be submitted again."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from condorctl_core.condor.submit import Submission, plain_name
from condorctl_core.config import Config

ORDER_FILE = "order.json"

# The keys of a config that shape submit text.
_POLICY_KEYS = {
    *("extra_submit_attributes", "submit_commands", "runtime_attribute"),
    *("gpu_tiers", "gpu_pin", "host_domain", "required_arch"),
}


@dataclass(frozen=True)
class Order:
    """All that it takes to submit a job again. It lies in the job's folder, not in the journal."""

    submission: Submission
    policy: dict[str, Any]
    options: tuple[str, ...]

    @classmethod
    def of(cls, submission: Submission, config: Config, options: Sequence[str]) -> "Order":
        policy = config.model_dump(mode="json", include=_POLICY_KEYS)
        return cls(replace(submission, name=plain_name(submission.name)), policy, tuple(options))

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()
