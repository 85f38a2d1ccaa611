"""Turns a task into a job: its software, key, manifest, records and folder."""
