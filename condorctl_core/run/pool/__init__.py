"""Single steps that a run takes on its pool. They know nothing of the machine."""
