"""Spaces out a question that costs the site something, the more the oftener it is asked."""


class Backoff:
    """The first question is due at once. All times are in seconds, on one clock."""

    def __init__(self, first: float, longest: float, growth: float = 2) -> None:
        self._pause, self._longest, self._growth = first, longest, growth
        self.due = float("-inf")

    def note_question(self, now: float) -> None:
        self.due = now + self._pause
        self._pause = min(self._growth * self._pause, self._longest)
