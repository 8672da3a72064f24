#!/usr/bin/env python3
"""Times a model through TLS and through UCX, both over loopback TCP, beside shared memory."""

from functools import partial

from measuring import argument_parser, bench_model, interleave, print_table

CASES = ["prefill 512", "decode 1", "decode 8"]


def main() -> None:
    args = argument_parser(__doc__, model="qwen3_30b_slice").parse_args()
    run = partial(bench_model, args.build, args.model, "--prefill", 512, "--decode", "1,8", "--transport")
    sides = interleave(args.runs, {name: partial(run, name) for name in ("shm", "ucx", "tls")})
    print_table(
        ["Tokens/s", "Shared memory", "UCX", "TLS", "TLS ÷ UCX"],
        (
            [
                case,
                *(f"{side[case]:.0f}" for side in sides.values()),
                f"{sides['tls'][case] / sides['ucx'][case]:.2f}",
            ]
            for case in CASES
        ),
    )


if __name__ == "__main__":
    main()
