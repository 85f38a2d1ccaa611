"""Hands tasks to DAGMan, which runs them without the laptop, and recognises them later.

A DAG's jobs are ordinary ones. Only their inputs from other jobs are missing when they are written:

1. The runner of the making job lists each awaited output as an offer (node/offers.py).
2. The POST script (node.sh) verifies the files into the store, links them into the waiting jobs'
   folders, and logs that the job is over. Until then the laptop leaves the job alone.
3. The PRE script of the waiting job picks the manifest for this try, and fills in the disk request.

The names of all else that a job and its ancestors have left pass on likewise, and become stand-ins.

An expendable output is dropped once all its takers have succeeded. In a DAG of over 200 jobs that
happens in batches, so the last may stay. If it is gone at collection, later tasks take it as a
`TaskOutput`, and are recognised by its digest. Its maker and all after it stay open until the run
is complete, since a later Snakemake would miss the file and ask for them.
"""
