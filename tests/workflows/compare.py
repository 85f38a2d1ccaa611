"""compare.py FOLDER [ARGUMENTS]: whether a workflow leaves the same files locally and on a pool."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from support.programs import pool_with_programs
from support.software import share_software_cache
from support.workflow import Project


def files_after_run(project, source, arguments, local):
    """Both runs start from a fresh copy in the same place, since outputs may hold its path."""
    shutil.rmtree(project.top)
    shutil.copytree(source, project.folder, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    with project.start(*arguments, local=local, verbose=False) as snakemake:
        code = snakemake.wait()
    if code or not local:
        print(snakemake.output())
    if code:
        sys.exit(f"The run {'here' if local else 'on the pool'} failed.")
    return project.files()


def main(source, *arguments):
    programs = os.environ.get("CONDORSSH_PROGRAMS", "").split()
    with tempfile.TemporaryDirectory() as home, pool_with_programs(programs) as pool:
        os.environ["HOME"] = home
        for name in [name for name in os.environ if name.startswith("XDG_")]:
            del os.environ[name]
        share_software_cache()
        project = Project(Path(home, "compared", "top"), pool, Path(home, "pool.yaml"))
        project.configure(job_setup=pool.job_setup)
        here = files_after_run(project, source, arguments, local=True)
        there = files_after_run(project, source, arguments, local=False)
        jobs = len(project.ads())

    paths = sorted(here | there)
    different = [path for path in paths if here.get(path) != there.get(path)]
    for path in different:
        how = "Only here" if path not in there else "Differs" if path in here else "Only the pool"
        print(f"{how}: {path.removeprefix('project/')}")
    print(f"{jobs} jobs ran on the pool. {len(different)} of {len(paths)} paths differ.")
    return bool(different) or jobs == 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
