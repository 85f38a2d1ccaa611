"""The words in which messages name a task, and tell its user what to type."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence

# Shows a message, unless one on that topic was shown before.
Say = Callable[[Hashable, str], None]


class Wording(ABC):
    """Each front end has its own. A step goes on from "To …, ", and has no full stop."""

    @abstractmethod
    def subject(self, name: str) -> str:
        """Begins a sentence about the tasks of this name."""

    @abstractmethod
    def to_send(self, name: str) -> str: ...

    def to_declare(self, patterns: Sequence[str]) -> str:
        return self.to_send(patterns[0])

    @abstractmethod
    def to_leave_out(self, name: str) -> str: ...

    @abstractmethod
    def to_pass(self, variable: str) -> str: ...

    @abstractmethod
    def to_bring_software(self) -> str:
        """Other than by activating an environment on the laptop."""

    @abstractmethod
    def to_keep_new(self) -> str: ...

    @abstractmethod
    def to_keep_change(self, name: str) -> str: ...
