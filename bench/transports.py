#!/usr/bin/env python3
"""Times a model through TLS and through UCX, both over loopback TCP, beside shared memory."""

import contextlib

from measuring import DUMMY, INT8, argument_parser, print_table, serving
from paired_requests import CASES, Round, speed_ratio, time_rounds


def main() -> None:
    parser = argument_parser(__doc__, model="qwen3_30b_slice")
    parser.add_argument("--cases", choices=CASES, nargs="+", default=list(CASES), metavar="CASE")
    # Two starts of the very same server can differ by more than two transports do.
    parser.add_argument("--starts", type=int, default=5, help="times to start the servers afresh")
    args = parser.parse_args()
    flags = [*DUMMY, *INT8, "--no-enable-prefix-caching", "--transport"]
    rounds: dict[str, list[Round]] = {case: [] for case in args.cases}
    for _ in range(args.starts):
        with contextlib.ExitStack() as servers:
            urls = {
                name: servers.enter_context(serving(args.build, args.model, *flags, name))[0]
                for name in ("shm", "ucx", "tls")
            }
            for case in rounds:
                rounds[case] += time_rounds(urls, case, args.runs)
    print_table(
        ["Speed", "UCX ÷ shared memory", "TLS ÷ UCX"],
        (
            [case, speed_ratio(each, "ucx", "shm"), speed_ratio(each, "tls", "ucx")]
            for case, each in rounds.items()
        ),
    )


if __name__ == "__main__":
    main()
