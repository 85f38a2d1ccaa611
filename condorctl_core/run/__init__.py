"""A run: one state machine decides about its jobs, and workers do what it says."""
