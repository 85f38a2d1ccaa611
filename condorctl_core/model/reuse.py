"""Whether an earlier job will do for a task. run/prepare/reuse_check.py works that out."""

from dataclasses import dataclass

OTHER_KEY = "its command, inputs or software have changed"
OTHER_SETTINGS = "its settings have changed"
OTHER_REGION = "your shell has another time zone or locale"
OTHER_COMMIT = "git now gives it another answer"


@dataclass(frozen=True)
class ReuseCheck:
    """`difference` says why the job's result may not be the task's."""

    difference: str | None
    asks_the_same: bool
    differs_only_in_sizes: bool = False

    @property
    def other_work(self) -> str | None:
        """Why the job's checkpoint is not the task's. Another request is no reason."""
        is_same = self.difference in (OTHER_SETTINGS, OTHER_REGION, OTHER_COMMIT)
        return None if is_same or self.differs_only_in_sizes else self.difference
