#!/usr/bin/env python3
"""Measures what asynchrony is for: overlapping micro-batches, independent replicas, and idle sleep."""

import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import DUMMY, INT8, argument_parser, bench_model, call, interleave, print_table, serving

SHORT_TOKENS = 64
LONG_TOKENS = 4096


def seconds_to_answer(url: str, tokens: int) -> float:
    body = {"prompt": random.choices(range(256), k=tokens), "max_tokens": 1}
    start = time.perf_counter()
    call(f"{url}/v1/completions", body)
    return time.perf_counter() - start


def short_times_beside_a_long_prefill(url: str) -> list[float]:
    """Of the short requests that began and ended during the long one."""
    with ThreadPoolExecutor(1) as pool:
        long_request = pool.submit(seconds_to_answer, url, LONG_TOKENS)
        times = []
        while not long_request.done():
            time.sleep(0.1)
            times.append(seconds_to_answer(url, SHORT_TOKENS))
        long_request.result()
    return times[:-1] or times


def cpu_seconds(pids: list[int]) -> float:
    threads = (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def print_ubatch_speedup(build: Path, model: Path, runs: int) -> None:
    threads = max(len(os.sched_getaffinity(0)) // 2, 1)
    flags = ["--threads", threads, "--prefill", 2048, "--decode", "8,32", "--repeats", 1]
    sides = {
        "1": lambda: bench_model(build, model, *flags, "--stages", 1),
        "2": lambda: bench_model(build, model, *flags, "--stages", 2),
        "default": lambda: bench_model(build, model, *flags),
    }
    rates = interleave(runs, sides)
    cases = ["prefill 2048", "decode 8", "decode 32"]
    print_table(
        ["Stages", *cases],
        (
            [stages, *(f"{rate[case]:.0f} (× {rate[case] / rates['1'][case]:.2f})" for case in cases)]
            for stages, rate in rates.items()
        ),
    )


def print_isolation_and_idling(build: Path, model: Path, runs: int) -> None:
    with serving(build, model, *DUMMY, *INT8, "--data-parallel-size=2") as (url, front_end_pid):
        alone, beside = [], []
        for _ in range(runs):
            alone += [seconds_to_answer(url, SHORT_TOKENS) for _ in range(5)]
            beside += short_times_beside_a_long_prefill(url)
        usual = statistics.median(alone)
        print(f"{SHORT_TOKENS} tokens alone: {usual * 1000:.0f} ms.")
        print(f"Beside a prefill of {LONG_TOKENS}, over {len(beside)} requests:", end=" ")
        print(
            f"× {statistics.median(beside) / usual:.2f} at the median, × {max(beside) / usual:.2f} at worst."
        )

        pids = [front_end_pid, *(rank["pid"] for rank in call(f"{url}/v1/cluster")["ranks"])]
        before = cpu_seconds(pids)
        time.sleep(runs)
        print(f"Idle: {(cpu_seconds(pids) - before) / runs:.3%} of a core.")


def main() -> None:
    args = argument_parser(__doc__, model="qwen3_30b_slice").parse_args()
    print_ubatch_speedup(args.build, args.model, args.runs)
    print_isolation_and_idling(args.build, args.model, args.runs)


if __name__ == "__main__":
    main()
