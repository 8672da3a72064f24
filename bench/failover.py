#!/usr/bin/env python3
"""Measures how long a streamed reply stalls when an FFN rank whose experts have copies is killed."""

import itertools
import json
import os
import random
import signal
import statistics
import threading
import time
import urllib.request
from collections.abc import Iterator
from typing import Any

from measuring import DUMMY, INT8, argument_parser, call, print_table, serving

LAYOUT = ["--ffn-ranks=2", "--expert-replicas=2"]
WATCHED_SECONDS = 0.5


def ffn_ranks(url: str) -> list[dict[str, Any]]:
    return [rank for rank in call(f"{url}/v1/cluster")["ranks"] if rank["role"] == "ffn"]


def token_arrivals(url: str) -> Iterator[float]:
    body = {
        "prompt": [1, 2, 3],
        "max_tokens": 8000,
        "ignore_eos": True,
        "return_token_ids": True,
        "stream": True,
    }
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}/v1/completions", json.dumps(body).encode()) as response:
        for line in response:
            if line.startswith(b'data: {"error"'):
                raise SystemExit(f"error: the stream failed: {line.decode()}")
            if line.startswith(b"data: {"):
                yield time.perf_counter()


def gaps_around_a_kill(url: str, victim: int) -> tuple[float, float]:
    """The median time between tokens before the kill, and the longest from then on."""
    while any(rank["state"] != "ready" for rank in ffn_ranks(url)):
        time.sleep(0.1)
    pid = ffn_ranks(url)[victim]["pid"]
    killed_at: list[float] = []

    def kill() -> None:
        killed_at.append(time.perf_counter())
        os.kill(pid, signal.SIGKILL)

    arrivals: list[float] = []
    for arrival in token_arrivals(url):
        arrivals.append(arrival)
        if len(arrivals) == 1:
            threading.Timer(random.uniform(0.1, 0.2), kill).start()
        if killed_at and arrivals[-1] > killed_at[0] + WATCHED_SECONDS:
            break
    gaps = [(later, later - earlier) for earlier, later in itertools.pairwise(arrivals)]
    before = statistics.median(gap for at, gap in gaps if at < killed_at[0])
    return before, max(gap for at, gap in gaps if at >= killed_at[0])


def main() -> None:
    arguments = argument_parser(__doc__, model="qwen3_30b_slice").parse_args()
    rows = []
    for transport in ("shm", "tls"):
        with serving(
            arguments.build, arguments.model, *DUMMY, *INT8, *LAYOUT, f"--transport={transport}"
        ) as (
            url,
            _,
        ):
            usual, longest = zip(
                *(gaps_around_a_kill(url, run % 2) for run in range(arguments.runs)), strict=True
            )
        figures = (statistics.median(usual), statistics.median(longest), max(longest))
        rows.append([transport, *(f"{1000 * seconds:.1f}" for seconds in figures)])
    print_table(["Transport", "Between tokens, ms", "Longest after a kill: median", "worst"], rows)


if __name__ == "__main__":
    main()
