"""Runs the cases and prints one row of a Markdown table for each ratio."""

import argparse
import signal

import overhead
import peer
import scheduling
import software
import transfers
from bench import open_bench

CASES = {
    case.__name__: case
    for case in (
        *(scheduling.chain, scheduling.fan, scheduling.stock_chain, scheduling.packing),
        *(scheduling.stock_fan, scheduling.pandas_scripts, scheduling.slow_jobs),
        *(scheduling.broken_rule, scheduling.many_jobs),
        *(transfers.large_file, transfers.small_files, transfers.unchanged_inputs),
        *(overhead.node_cpu, overhead.packed_task, overhead.large_project, overhead.home_folder),
        *(scheduling.scale, software.software),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks/run", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--no-peer", action="store_true", help="leave out the official plugin")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    # Cases end Snakemake with Ctrl-C, which a background command and its children ignore.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    software = "" if options.no_peer else str(peer.install())
    print("| Case | Measured | Target | |\n|---|---|---|---|")
    with open_bench(not options.no_peer, POOL_SOFTWARE=software) as bench:
        # A new pool's first match takes longer, which no contender should pay for.
        scheduling.fan_by_hand(bench, 1)
        for name in options.cases or CASES:
            CASES[name](bench)


if __name__ == "__main__":
    main()
