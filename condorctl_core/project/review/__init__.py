"""Judges how a task has ended: its result stands, it runs again with more, or it has failed."""
