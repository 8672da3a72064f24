#!/usr/bin/env python3
"""Replays a Mooncake trace as afd-plugin's headline benchmark did: one output token, no prefix cache, and
multiples of the rate that the colocated engine can just sustain. It can keep the trace's replies too."""

import argparse
import json
import math
import re
import shlex
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measuring import INT8, ROOT, Figures, argument_parser, output_of, print_table
from servers import Engine, cleave, llama_server, serving

COLOCATED = "Cleave, colocated"
SLO_SHARE_OF_RUN = 1 / 15


@dataclass
class Comparison:
    name: str
    length_scale: str
    engines: list[Engine]  # the first is held against the others


@dataclass
class Client:
    args: argparse.Namespace
    comparison: Comparison

    @property
    def latencies(self) -> list[str]:
        return ["TTFT p50", "TTFT p99", *(["ITL p50", "ITL p99"] if self.args.replies else [])]

    def replay(self, engine: Engine, url: str, label: str, *flags: object) -> dict[str, Any]:
        args = self.args
        command: list[object] = [args.build / "cleave", "bench", "serve", args.trace, "--json"]
        command += ["--base-url", url, "--length-scale", self.comparison.length_scale]
        command += [] if args.replies else ["--output-len", 1]
        command += ["--num-prompts", args.num_prompts] if args.num_prompts else []
        title = f"{self.comparison.name}, {engine.name}, {label}"
        if args.reports:
            stem = args.reports / re.sub(r"[^\w.]+", "-", title.lower())
            command += ["--save-json", f"{stem}.json", "--save-html", f"{stem}.html"]
        command += ["--extra-body", json.dumps(engine.extra_body)]
        report: dict[str, Any] = json.loads(output_of(*command, *flags))
        rate, seconds = report["input_tokens_per_second"], report["duration_seconds"]
        print(f"{title}: {rate:.0f} tokens/s in {seconds:.0f} s", *report["failures"], file=sys.stderr)
        return report

    def measure_capacity(self) -> Figures:
        """Of the colocated engine, with every request waiting from the start."""
        engine = next(engine for engine in self.comparison.engines if engine.name == COLOCATED)
        with serving(engine) as url:
            report = self.replay(engine, url, "capacity", "--request-rate", "inf")
        if report["failed"]:
            raise SystemExit("error: requests failed, so the capacity is unknown")
        return {
            key: report[key] for key in ("requests_per_second", "input_tokens_per_second", "duration_seconds")
        }

    def measure_cell(self, engine: Engine, label: str, rate: float, slo_seconds: float) -> Figures:
        """On a fresh server, so that no cell inherits anything."""
        with serving(engine) as url:
            report = self.replay(engine, url, label, "--request-rate", rate, "--slo-ttft", slo_seconds)
        if report["cached_tokens"]:
            raise SystemExit(f"error: {engine.name} used a prefix cache")
        figures = {
            key: report[key] for key in ("completed", "ran_late", "input_tokens_per_second", "slo_share")
        }
        for key in self.latencies:
            latency, percentile = key.lower().split()
            figures[key] = (report[f"{latency}_seconds"] or {}).get(percentile, math.nan)
        return figures


def rows_of(multiple: float, runs: dict[str, list[Figures]], latencies: list[str]) -> Iterator[list[str]]:
    def median(name: str, key: str) -> float:
        return statistics.median(run[key] for run in runs[name])

    for name, cells in runs.items():
        late = " (the client ran late)" if any(cell["ran_late"] for cell in cells) else ""
        yield [
            f"{multiple:g} ×",
            name + late,
            f"{min(cell['completed'] for cell in cells):.0f}",
            f"{median(name, 'input_tokens_per_second'):,.0f}",
            *(f"{median(name, key):.3f}" for key in latencies),
            f"{100 * median(name, 'slo_share'):.1f} %",
        ]
    ours, *others = runs
    for other in others:
        ratios = (median(ours, key) / median(other, key) for key in ("input_tokens_per_second", *latencies))
        yield [f"{multiple:g} ×", f"{ours} ÷ {other}", "", *(f"{ratio:.3f}" for ratio in ratios), ""]


def compare(args: argparse.Namespace, comparison: Comparison) -> None:
    client = Client(args, comparison)
    capacity = client.measure_capacity()
    slo_seconds = SLO_SHARE_OF_RUN * capacity["duration_seconds"]
    rows: list[list[str]] = []
    for multiple in args.rates:
        runs: dict[str, list[Figures]] = {engine.name: [] for engine in comparison.engines}
        for run in range(1, args.runs + 1):
            for engine in comparison.engines:
                rate = multiple * capacity["requests_per_second"]
                runs[engine.name].append(
                    client.measure_cell(engine, f"{multiple:g}x, run {run}", rate, slo_seconds)
                )
        rows += rows_of(multiple, runs, client.latencies)
    print(
        f"{comparison.name}, lengths × {comparison.length_scale}.",
        f"1 × is {capacity['input_tokens_per_second']:,.0f} tokens/s",
        f"for {capacity['duration_seconds']:.1f} s, and the SLO is a TTFT of {slo_seconds:.2f} s.\n",
    )
    header = [
        "Rate",
        "Engine",
        "Completed",
        "Input tokens/s",
        *(f"{key}, s" for key in client.latencies),
        "Within the SLO",
    ]
    print_table(header, rows)
    sys.stdout.flush()


def comparisons_of(args: argparse.Namespace) -> dict[str, Comparison]:
    def ours(name: str, model: Path, *flags: object) -> Engine:
        return cleave(
            name, args.build, model, "--no-enable-prefix-caching", *flags, *shlex.split(args.cleave_flags)
        )

    qwen3 = [
        ours("Cleave, split", args.qwen3_model, *INT8),
        ours(COLOCATED, args.qwen3_model, *INT8, "--ffn-ranks", 0),
    ]
    if args.llama_server:
        qwen3.append(llama_server(args.llama_server, args.build, args.qwen3_model, args.llama_flags))
    replicas = ["--data-parallel-size", 2, "--stage-split", "token"]
    v4 = [
        ours("Cleave, two replicas", args.v4_model, *replicas),
        ours(COLOCATED, args.v4_model, "--ffn-ranks", 0),
    ]
    return {"qwen3": Comparison("Qwen3", args.qwen3_scale, qwen3), "v4": Comparison("V4", args.v4_scale, v4)}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.set_defaults(runs=1)
    parser.add_argument("trace", type=Path)
    parser.add_argument("llama_server", type=Path, nargs="?", help="the program")
    parser.add_argument("--only", choices=["qwen3", "v4"])
    parser.add_argument(
        "--rates", type=float, nargs="+", default=[1, 1.25, 1.5], help="multiples of the capacity"
    )
    parser.add_argument("--replies", action="store_true", help="of the trace's lengths, and not of one token")
    parser.add_argument("--num-prompts", type=int, help="replay only the first of the trace's requests")
    parser.add_argument("--reports", type=Path, help="a folder for each cell's JSON and HTML")
    for name, model, scale in [("qwen3", "qwen3_30b_slice", "1/64"), ("v4", "v4_flash_slice", "1/256")]:
        parser.add_argument(f"--{name}-model", type=Path, default=ROOT / "bench" / model)
        parser.add_argument(f"--{name}-scale", default=scale, help="of the lengths (%(default)s)")
    parser.add_argument("--cleave-flags", default="", help="for every Cleave server, as --cleave-flags='...'")
    parser.add_argument("--llama-flags", default="-np 4 -kvu -c 8192 -ub 2048 -lm none", help="(%(default)s)")
    args = parser.parse_args()
    for path in filter(None, [args.trace, args.llama_server]):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    if args.reports:
        args.reports.mkdir(parents=True, exist_ok=True)
    for name, comparison in comparisons_of(args).items():
        if args.only in (None, name):
            compare(args, comparison)


if __name__ == "__main__":
    main()
