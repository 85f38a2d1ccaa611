"""Hands a project over to DAGMan."""

import re

from support.pool import wait_for

DETACH = "--condorssh-detach"


def detach(project, *arguments):
    """Gives the run's id, and what Snakemake printed."""
    output = project.run(DETACH, *arguments)
    return re.search(r"condorctl-core rm (\w+)", output)[1], output


def await_dagman(project):
    wait_for(lambda: not project.queue(), "the end of the DAG", seconds=200)


def nodes(project, rule=None):
    ads = (ad for ad in project.ads() if "DAGNodeName" in ad)
    return [ad for ad in ads if rule in (None, ad["DAGNodeName"].rpartition("_")[0])]
