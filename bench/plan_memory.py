#!/usr/bin/env python3
"""Compares the memory that `cleave plan` predicts with the peak that `cleave bench model` measures.

Any other arguments, such as --quantization int8, go to both commands.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from measuring import ROOT, output_of, print_table

LAYOUTS = [
    "--ffn-ranks 0",
    "--ffn-ranks 2",
    "--ffn-ranks 2 --tensor-parallel-size 2",
    "--ffn-ranks 8 --data-parallel-size 4",
]


def compare(cleave: Path, model: Path, tokens: int, flags: list[str]) -> list[str]:
    def report(*command: object) -> Any:
        return json.loads(output_of(cleave, *command, "--json", "--max-num-batched-tokens", tokens, *flags))

    plan = report("plan", model, "--context", tokens, "--concurrency", 1)
    planned = plan["memory_bytes"]
    # Idle replicas take turns, so each gets a prompt.
    workload = [
        "--prefill",
        tokens,
        "--decode",
        1,
        "--decode-steps",
        4,
        "--repeats",
        plan["data_parallel_size"],
    ]
    measured = report("bench", "model", model, "--load-format", "dummy", *workload)["peak_memory_bytes"]
    return [f"{planned / 2**20:,.0f}", f"{measured / 2**20:,.0f}", f"{100 * (planned / measured - 1):+.1f} %"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", type=Path, help="a folder with a config.json")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--tokens", type=int, default=2048, help="in the prompt, and in a step")
    parser.add_argument("--layout", action="append", help="flags to try in place of the usual layouts")
    options, flags = parser.parse_known_args()
    rows = [
        [
            f"`{layout}`",
            *compare(options.build / "cleave", options.model, options.tokens, layout.split() + flags),
        ]
        for layout in options.layout or LAYOUTS
    ]
    print_table(["Layout", "Planned, MiB", "Measured, MiB", "Error"], rows)


if __name__ == "__main__":
    main()
