"""The runner: what every job executes. It imports only the standard library.

It travels with a small Python (software/node_python.py), which start.sh unpacks. That has only the
modules named there, and must look up no user or host names, since its C library is not the node's.
It compiles this package for each job, so what few jobs need is imported late.

A job's sandbox holds, besides its files from the store:

    manifest/       what to do; see manifest.py
    tree<n>/        the files of the task at position n
    private<n>/     its scripts, and its home folder unless the tree has the laptop's
    sw<n>/          software, which all tasks share
    out/            what goes back: <n>.result, and the outputs by their digests
"""
