#!/usr/bin/env python3
"""Times the exchange beside a plain copy and MPI's Alltoallv, and its combine beside one that rescans."""

import json
import os
from pathlib import Path
from typing import Any

from measuring import Figures, argument_parser, interleave, output_of, print_table


def cases_of(*command: object) -> list[dict[str, Any]]:
    cases: list[dict[str, Any]] = json.loads(output_of(*command))["cases"]
    return cases


def time_cleave(build: Path, rounds: int) -> Figures:
    cases = cases_of(build / "cleave", "bench", "exchange", "--json", "--rounds", rounds)
    return {f"{i} {key}": case[key] for i, case in enumerate(cases) for key in ("round_trip_us", "copy_us")}


def time_mpi(build: Path, rounds: int) -> Figures:
    ranks = max(len(os.sched_getaffinity(0)), 2)
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "-n", ranks]
    lines = output_of(*launcher, build / "mpi_exchange_bench", rounds).split()
    return {str(i): float(line) for i, line in enumerate(lines)}


def time_combines(build: Path, rounds: int) -> Figures:
    figures = {}
    for i, case in enumerate(cases_of(build / "combine_bench", rounds)):
        for method, times in case.items():
            figures[f"{i} {method} threads"] = times["threads_us"]
            figures[f"{i} {method} first"] = times["partition_us"][0]
            figures[f"{i} {method} last"] = times["partition_us"][-1]
            figures[f"{i} {method} slowest"] = max(times["partition_us"])
    return figures


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=100, help="timed rounds at each shape in a run")
    args = parser.parse_args()
    shapes = [
        "/".join(map(str, case["tokens_by_rank"])) + ", {hidden}, {top_k} of {experts}".format_map(case)
        for case in cases_of(args.build / "cleave", "bench", "exchange", "--json", "--rounds", 1)
    ]
    sides = {
        "cleave": lambda: time_cleave(args.build, args.rounds),
        "mpi": lambda: time_mpi(args.build, args.rounds),
        "combine": lambda: time_combines(args.build, args.rounds),
    }
    cleave, mpi, combine = interleave(args.runs, sides).values()

    def round_trip(i: int) -> list[str]:
        ours, copy, theirs = cleave[f"{i} round_trip_us"], cleave[f"{i} copy_us"], mpi[str(i)]
        return [f"{ours:.1f}", f"{copy:.1f}", f"{theirs:.1f}", f"{ours / copy:.2f}", f"{ours / theirs:.2f}"]

    def gain(i: int, figure: str) -> str:
        before, after = combine[f"{i} rescan {figure}"], combine[f"{i} reuse {figure}"]
        return f"{before:.2f} → {after:.2f} ({after / before - 1:+.0%})"

    def growth(i: int) -> str:
        ratios = (combine[f"{i} {way} last"] / combine[f"{i} {way} first"] for way in ("rescan", "reuse"))
        return " → ".join(f"{ratio:.2f}" for ratio in ratios)

    label = "Tokens, hidden, experts"
    print_table(
        [label, "Round trip, µs", "Copy, µs", "MPI, µs", "÷ copy", "÷ MPI"],
        ([shape, *round_trip(i)] for i, shape in enumerate(shapes)),
    )
    print_table(
        [label, "On all threads, µs", "Slowest of 48 partitions, µs", "Last partition ÷ first"],
        ([shape, gain(i, "threads"), gain(i, "slowest"), growth(i)] for i, shape in enumerate(shapes)),
    )


if __name__ == "__main__":
    main()
