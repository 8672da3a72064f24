#!/usr/bin/env python3
"""Measures how much of the colocated speed split ranks keep, on the same cores."""

from measuring import DUMMY, argument_parser, print_table, serving
from paired_requests import CASES, speed_ratio, time_rounds


def main() -> None:
    parser = argument_parser(__doc__, model="qwen3_30b_slice")
    parser.add_argument("--quantization", choices=["int8", "mxfp4"], default="int8")
    parser.add_argument("--cases", choices=CASES, nargs="+", default=list(CASES), metavar="CASE")
    args = parser.parse_args()
    flags = [*DUMMY, "--quantization", args.quantization, "--no-enable-prefix-caching"]
    with (
        serving(args.build, args.model, *flags) as (split, _),
        serving(args.build, args.model, *flags, "--ffn-ranks=0") as (colocated, _),
    ):
        urls = {"split": split, "colocated": colocated}
        rounds = {case: time_rounds(urls, case, args.runs) for case in args.cases}
    print_table(
        ["Speed", "Split ÷ colocated"],
        ([case, speed_ratio(each, "split", "colocated")] for case, each in rounds.items()),
    )


if __name__ == "__main__":
    main()
