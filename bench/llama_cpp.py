#!/usr/bin/env python3
"""Times Cleave, split and colocated, beside llama.cpp on an 8-bit GGUF of the same shapes."""

import json
import os
from pathlib import Path

from measuring import Figures, argument_parser, bench_model, interleave, output_of, print_table

CASES = ["prefill 512", "prefill 2048", "decode 1", "decode 8", "decode 32"]


def time_llama_cpp(programs: Path, gguf: Path) -> Figures:
    """For each case, the better of flash attention on and off."""
    shared = ["-m", gguf, "-t", len(os.sched_getaffinity(0))]
    rates = dict.fromkeys(CASES, 0.0)

    def keep_best(case: str, rate: float) -> None:
        rates[case] = max(rates[case], rate)

    single = ["-p", "512,2048", "-n", 32, "-r", 2, "-fa", "0,1", "-o", "json"]
    for test in json.loads(output_of(programs / "llama-bench", *shared, *single)):
        keep_best(f"prefill {test['n_prompt']}" if test["n_prompt"] else "decode 1", test["avg_ts"])
    for flash in ("off", "on"):
        batched = f"-c 8192 -npp 8 -ntg 32 -npl 8,32 -fa {flash} --output-format jsonl".split()
        for line in output_of(programs / "llama-batched-bench", *shared, *batched).splitlines():
            if line.startswith("{"):
                test = json.loads(line)
                keep_best(f"decode {test['pl']}", test["speed_tg"])
    return rates


def main() -> None:
    parser = argument_parser(__doc__, model="qwen3_30b_slice")
    parser.add_argument("programs", type=Path, help="the folder of llama-bench and llama-batched-bench")
    parser.add_argument("gguf", type=Path)
    args = parser.parse_args()
    sides = {
        "Cleave, split": lambda: bench_model(args.build, args.model),
        "Cleave, colocated": lambda: bench_model(args.build, args.model, "--ffn-ranks", 0),
        "llama.cpp": lambda: time_llama_cpp(args.programs, args.gguf),
    }
    figures = interleave(args.runs, sides)
    split, _, peer = figures.values()
    rows = [[name, *(f"{rates[case]:.0f}" for case in CASES)] for name, rates in figures.items()]
    ratios = ["Split ÷ llama.cpp", *(f"{split[case] / peer[case]:.2f}" for case in CASES)]
    print_table(["Tokens/s", *CASES], [*rows, ratios])
    print(", ".join(f"{key}: {value / 1e6:.0f} MB" for key, value in split.items() if key not in CASES))


if __name__ == "__main__":
    main()
