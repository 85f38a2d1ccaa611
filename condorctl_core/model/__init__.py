"""What a job is, how it can end, and what follows. Nothing here does any I/O."""
