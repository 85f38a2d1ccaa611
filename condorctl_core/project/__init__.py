"""The copy of the user's project that a task runs in, and what comes back into it."""
