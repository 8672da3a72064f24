"""Compares servers that stay up and take the same requests in turn, so that all meet the same noise."""

import random
import statistics
import time
from collections import deque
from collections.abc import Mapping, Sequence

from measuring import call

# Sequences, and each one's tokens in and out.
CASES = {
    "prefill 512": (1, 512, 1),
    "prefill 2048": (1, 2048, 1),
    "decode 1": (1, 1, 32),
    "decode 8": (8, 1, 8),
    "decode 32": (32, 1, 4),
}

Round = Mapping[str, float]  # seconds, by the server's name


def seconds_to_answer(url: str, body: object) -> float:
    start = time.perf_counter()
    call(f"{url}/v1/completions", body)
    return time.perf_counter() - start


def time_rounds(urls: Mapping[str, str], case: str, runs: int) -> list[Round]:
    sequences, prompt_tokens, new_tokens = CASES[case]
    names = deque(urls)
    rounds: list[Round] = []
    for run in range(runs + 1):
        prompts = [random.choices(range(256), k=prompt_tokens) for _ in range(sequences)]
        body = {"prompt": prompts, "max_tokens": new_tokens, "ignore_eos": True, "seed": run}
        names.rotate()
        rounds.append({name: seconds_to_answer(urls[name], body) for name in names})
    return rounds[1:]  # the first pays for fresh memory


def speed_ratio(rounds: Sequence[Round], name: str, baseline: str) -> str:
    """The median, and the range of the middle half."""
    ratios = sorted(seconds[baseline] / seconds[name] for seconds in rounds)
    quarter = len(ratios) // 4
    return f"{statistics.median(ratios):.2f} ({ratios[quarter]:.2f} to {ratios[-1 - quarter]:.2f})"
