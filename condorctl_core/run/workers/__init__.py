"""Workers do a run's I/O, in batches, and report back. They decide nothing about a job."""
