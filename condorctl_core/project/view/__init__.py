"""What a job sees of the project besides its inputs, and what it may leave there.

A job's text cannot tell all that it reads. So texts/ only saves tries, and what makes a
result right is that the runner notices the read of a stand-in (node/watching.py).

The view is not in the key. A job that succeeded has read no stand-in, so an edit to such a file
costs no adoption. That is also why there is no archive of all sources: nobody could tell whether a
running job will read the one that was edited. Files that a job gets on a guess are compared beside
the key.

Outlines are shared. The project's is read once for a run, and again after a local job. It is
capped, as a lineage is, and a folder that is cut is a stand-in itself.
"""
