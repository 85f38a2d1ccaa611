"""Runs the cases and prints one row of a Markdown table for each ratio."""

import argparse
import signal
import sys
import traceback
from importlib.metadata import distributions, version
from pathlib import Path

import calls
import growth
import overhead
import peer
import recognising
import release
import scheduling
import software
import sweeps
import transfers
from bench import Bench, open_bench, show

# These also run the last release.
AGAINST_RELEASE = (
    *(scheduling.packing, overhead.packed_task, overhead.job_alone),
    *(release.release_fan, release.release_unpacked_fan, release.release_chain),
    *(release.release_large_file, growth.large_folder, growth.deep_handover, growth.deep_chain),
)
CASES = {
    case.__name__: case
    for case in (
        *AGAINST_RELEASE,
        *(growth.deep_dag, scheduling.chain, scheduling.fan, scheduling.stock_chain),
        *(scheduling.stock_fan, scheduling.pandas_scripts, scheduling.slow_jobs),
        *(scheduling.broken_rule, scheduling.many_jobs),
        *(transfers.large_file, transfers.small_files, transfers.unchanged_inputs),
        *(overhead.node_cpu, overhead.large_project, overhead.home_folder),
        *(sweeps.small_sweeps, sweeps.waiting_sweep, sweeps.medium_sweep, sweeps.large_sweep),
        sweeps.large_values,
        *(*calls.BESIDE_DASK, calls.most_calls),
        *(
            scheduling.scale,
            recognising.unchanged_environment,
            software.software,
            *software.SHARING,
        ),
    )
}
_PEERS = "snakemake-executor-plugin-htcondor", "dask", "dask-jobqueue"


def _show_versions(bench: Bench, prefixes: list[Path]) -> None:
    sites = [str(site) for prefix in prefixes for site in prefix.glob("lib/python*/site-packages")]
    peers = {f"{one.name} {one.version}" for one in distributions(path=sites) if one.name in _PEERS}
    htcondor = bench.pool.admin("condor_version").split()[1]
    ours = f"HTCondor {htcondor}", f"Snakemake {version('snakemake')}"
    show("versions", ", ".join([*ours, *sorted(peers)]))


def _run(name: str, bench: Bench) -> bool:
    """A case that breaks must not cost the hour of those that follow."""
    try:
        CASES[name](bench)
    except Exception:  # noqa: BLE001
        traceback.print_exc()
        show(name, "FAILED")
        bench.pool.admin("condor_rm -all || true")
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks/run", description=__doc__)
    group = [case.__name__ for case in AGAINST_RELEASE]
    known = f"of {', '.join(CASES)}. `release` stands for all up to {group[-1]}"
    parser.add_argument("cases", nargs="*", metavar="CASE", help=known)
    parser.add_argument("--no-release", action="store_true", help="leave out the last release")
    parser.add_argument(
        "--no-peer", action="store_true", help="leave out the official plugin and Dask"
    )
    options = parser.parse_args()
    names = [one for name in options.cases for one in (group if name == "release" else [name])]
    if unknown := set(names) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    # Cases end Snakemake with Ctrl-C, which a background command and its children ignore.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    beside_dask = {case.__name__ for case in calls.BESIDE_DASK}
    peers = {calls.install_dask if name in beside_dask else peer.install for name in names or CASES}
    prefixes = [] if options.no_peer else [install() for install in peers]
    software = " ".join(map(str, prefixes))
    print("| Case | Measured | Target | |\n|---|---|---|---|")
    with open_bench(not options.no_peer, not options.no_release, POOL_SOFTWARE=software) as bench:
        _show_versions(bench, prefixes)
        # A new pool's first match takes longer, which no contender should pay for.
        scheduling.fan_by_hand(bench, 1)
        failed = [name for name in names or CASES if not _run(name, bench)]
    if failed:
        sys.exit(f"These cases failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
