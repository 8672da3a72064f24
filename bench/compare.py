#!/usr/bin/env python3
"""Times Cleave beside the machine's limits, llama.cpp and ik_llama.cpp, and writes tables and a chart.

By default the weights are random, and the peers get a GGUF of the same shapes. With --gguf, all read that
file, unless Cleave is given the --model that it was made from, to quantise. The limits are then left out.

A peer is the path of its llama-batched-bench, built for this processor. ik_llama.cpp's feeds token 0
everywhere, so that all tokens take the same experts: change it to draw random tokens, as llama.cpp's does.
Check too that a peer writes sense with a real model, since wrong activations change the routing.
"""

import argparse
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from chart import bar_chart
from measuring import (
    DUMMY,
    WITH_HUGE_PAGES,
    Figures,
    argument_parser,
    bench_cases,
    interleave,
    machine_limits,
    output_of,
    print_table,
)
from random_gguf import gguf_for
from work import Shape

DECODE_PROMPT, DECODE_STEPS = 8, 16
WIDTHS = {"int8": "8-bit", "mxfp4": "MXFP4", "none": "the same file"}
ROUNDED = ["int8", "mxfp4"]
# The fastest that were found.
PEER_FLAGS = {"llama.cpp": "-fa on -ub 2048 -kvu -lm none", "ik_llama.cpp": "-fa on -ub 2048 -rtr"}


def with_warm_up(sizes: Sequence[int]) -> str:
    """Every engine runs its first case twice, and the second time counts."""
    return ",".join(map(str, [sizes[0], *sizes]))


def cases_of(args: argparse.Namespace) -> list[str]:
    return [*(f"prefill {tokens}" for tokens in args.prefill), *(f"decode {batch}" for batch in args.decode)]


def time_cleave(args: argparse.Namespace, quantization: str) -> Figures:
    cases = ["--prefill", with_warm_up(args.prefill), "--decode", with_warm_up(args.decode)]
    once = ["--decode-steps", DECODE_STEPS, "--warm-ups", 0, "--repeats", 1]
    rounding = ["--quantization", quantization] if quantization in ROUNDED else []
    return bench_cases(args.build, args.model, *rounding, *([] if args.gguf else DUMMY), *cases, *once)


def time_peer(args: argparse.Namespace, *command: object) -> Figures:
    def rows(*flags: object) -> list[list[float]]:
        """Their columns are PP, TG, B, N_KV, T_PP, S_PP, T_TG and S_TG, and then totals."""
        lines = output_of(*WITH_HUGE_PAGES, *command, "-c", 8192, *flags, with_errors=True).splitlines()
        table = [line.split("|")[1:9] for line in lines if line.startswith("|")]
        return [list(map(float, cells)) for cells in table if cells[0].strip().isdigit()]

    prefills = rows("-npp", with_warm_up(args.prefill), "-ntg", 1, "-npl", 1)
    decodes = rows("-npp", DECODE_PROMPT, "-ntg", DECODE_STEPS, "-npl", with_warm_up(args.decode))
    rates = {f"prefill {row[0]:.0f}": row[5] for row in prefills}
    rates |= {f"decode {row[2]:.0f}": row[7] for row in decodes}
    if missing := [case for case in cases_of(args) if case not in rates]:
        raise SystemExit(
            f"error: {command[0]} printed no figure for {missing[0]}; is it a llama-batched-bench?"
        )
    return rates


def bounds_for(args: argparse.Namespace, shape: Shape, quantization: str, limits: Figures) -> Figures:
    """Prefill with every operation at the int8 peak, and decode at the speed of reading."""
    bounds = {}
    for tokens in args.prefill:
        work = shape.prefill(tokens)
        bounds[f"prefill {tokens}"] = tokens * limits["int8"] / (work.int8_operations + work.float_operations)
    for batch in args.decode:
        work = shape.decode(batch, DECODE_PROMPT + DECODE_STEPS // 2, quantization)
        bounds[f"decode {batch}"] = batch * limits["read"] / work.bytes_read
    return bounds


def print_comparison(
    width: str, cases: list[str], engines: dict[str, Figures], bounds: Figures | None
) -> None:
    ours = engines["Cleave"]
    rows = [[name, *(f"{rates[case]:,.0f}" for case in cases)] for name, rates in engines.items()]
    rows += [
        [f"Cleave ÷ {name}", *(f"{ours[case] / rates[case]:.2f}" for case in cases)]
        for name, rates in engines.items()
        if rates is not ours
    ]
    if bounds:
        rows.append(["The limit", *(f"{bounds[case]:,.0f}" for case in cases)])
        rows.append(["Cleave's share of it", *(f"{100 * ours[case] / bounds[case]:.0f} %" for case in cases)])
    print_table([f"Tokens/s, {width}", *map(str.capitalize, cases)], rows)


def parse_arguments() -> argparse.Namespace:
    parser = argument_parser(__doc__, model="qwen3_30b_slice")
    for name, flags in PEER_FLAGS.items():
        option = "--" + name.removesuffix(".cpp").replace("_", "-")
        parser.add_argument(option, dest=name, type=Path, metavar="PROGRAM", help=f"that of {name}")
        parser.add_argument(
            f"{option}-flags", dest=f"{name} flags", default=flags, metavar="FLAGS", help=f"default: {flags}"
        )
    parser.add_argument("--gguf", type=Path, metavar="FILE", help="a real model")
    parser.add_argument(
        "--quantization", choices=ROUNDED, nargs="+", help="Cleave's; default: each, or int8 with --gguf"
    )
    parser.add_argument("--prefill", type=int, nargs="+", default=[512, 2048], metavar="TOKENS")
    parser.add_argument("--decode", type=int, nargs="+", default=[1, 8, 32], metavar="SEQUENCES")
    parser.add_argument(
        "--chart", type=Path, metavar="SVG", help="default: comparison.svg in the build folder"
    )
    args = parser.parse_args()
    for name in PEER_FLAGS:
        if (program := vars(args)[name]) and not program.is_file():
            parser.error(f"{program} is not a file; give the path of {name}'s llama-batched-bench")
    args.quantization = args.quantization or (["int8"] if args.gguf else ROUNDED)
    if args.gguf and not args.gguf.is_file():
        parser.error(f"{args.gguf} is not a file; give the path of the model's GGUF")
    if args.gguf and args.model == parser.get_default("model"):
        args.model, args.quantization = args.gguf, ["none"]
    if args.gguf and len(args.quantization) > 1:
        parser.error("a GGUF has one quantisation, so give only the --quantization that matches it")
    if min(*args.prefill, *args.decode) < 1:
        parser.error("--prefill and --decode take numbers from 1 up")
    args.chart = args.chart or args.build / "comparison.svg"
    if not args.chart.parent.is_dir():
        parser.error(f"there is no folder {args.chart.parent} for the chart")
    return args


def compare(
    args: argparse.Namespace, shape: Shape | None, quantization: str, threads: int
) -> dict[str, Figures]:
    """Prints one table, and returns each engine's figures. A real model has no `shape`."""
    sides: dict[str, Callable[[], Figures]] = {"limits": partial(machine_limits, args.build)} if shape else {}
    sides["Cleave"] = partial(time_cleave, args, quantization)
    for name in PEER_FLAGS:
        if program := vars(args)[name]:
            gguf = gguf_for(args.build / "gguf", shape, quantization) if shape else args.gguf
            flags = shlex.split(vars(args)[f"{name} flags"])
            sides[name] = partial(time_peer, args, program.absolute(), "-m", gguf, "-t", threads, *flags)
    engines = interleave(args.runs, sides)
    limits = engines.pop("limits", {})
    bounds = bounds_for(args, shape, quantization, limits) if shape else None
    print_comparison(WIDTHS[quantization], cases_of(args), engines, bounds)
    if limits:
        print(f"Limits: {limits['read'] / 1e9:.1f} GB/s, and {limits['int8'] / 1e9:.0f} GOP/s in int8.\n")
    return engines


def main() -> None:
    args = parse_arguments()
    shape = None if args.gguf else Shape.of(args.model)
    threads = int(machine_limits(args.build)["threads"])  # as many as Cleave takes
    panels = {WIDTHS[each]: compare(args, shape, each, threads) for each in args.quantization}
    title = f"Tokens per second on {threads} threads, {args.model.name}"
    args.chart.write_text(bar_chart(title, cases_of(args), panels), encoding="utf-8")
    print(f"The chart is in {args.chart}")


if __name__ == "__main__":
    main()
