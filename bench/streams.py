#!/usr/bin/env python3
"""Measures what a long prompt does to a stream and to a short request on one replica, and they to it."""

import itertools
import json
import random
import shlex
import statistics
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from measuring import INT8, Figures, argument_parser, interleave, print_table
from servers import Engine, cleave, llama_server, serving

SHORT_TOKENS = 64
STREAM_PROMPT_TOKENS = 16
TOKENS_ALONE = 100


def p99(samples: list[float]) -> float:
    return sorted(samples)[int(0.99 * len(samples))]


@dataclass
class Client:
    engine: Engine
    url: str
    long_tokens: int
    token_ids: range

    def token_times(self, prompt_tokens: int, max_tokens: int) -> Iterator[float]:
        """The prompt is random, so no prefix cache has it."""
        body = {"prompt": random.choices(self.token_ids, k=prompt_tokens), "max_tokens": max_tokens}
        data = json.dumps({**body, "stream": True, "ignore_eos": True, **self.engine.extra_body}).encode()
        request = urllib.request.Request(
            f"{self.url}/v1/completions", data, {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            for line in response:
                if line.startswith(b"data: {"):
                    yield time.perf_counter()

    def seconds(self, prompt_tokens: int, max_tokens: int = 1) -> float:
        start = time.perf_counter()
        return list(self.token_times(prompt_tokens, max_tokens))[-1] - start

    def alone(self) -> Figures:
        times = list(self.token_times(STREAM_PROMPT_TOKENS, TOKENS_ALONE))
        return {
            "gap alone": statistics.median(b - a for a, b in itertools.pairwise(times)),
            "short alone": statistics.median(self.seconds(SHORT_TOKENS) for _ in range(5)),
            "reply alone": self.seconds(SHORT_TOKENS, SHORT_TOKENS),
            "prompt alone": self.seconds(self.long_tokens),
        }

    def stream_beside_prompt(self) -> Figures:
        stream = self.token_times(STREAM_PROMPT_TOKENS, self.long_tokens // 2)
        times = [*itertools.islice(stream, 10)][-1:]
        with ThreadPoolExecutor(1) as pool:
            prompt = pool.submit(self.seconds, self.long_tokens)
            for now in stream:
                times.append(now)
                if prompt.done():
                    break
            gaps = [b - a for a, b in itertools.pairwise(times)]
            return {
                "gap": statistics.median(gaps),
                "p99 gap": p99(gaps),
                "longest gap": max(gaps),
                "prompt": prompt.result(),
            }

    def requests_beside_prompt(self, pause: float) -> Figures:
        """Of the requests that began during the long one. The first has a reply of some length."""
        with ThreadPoolExecutor(1) as pool:
            prompt = pool.submit(self.seconds, self.long_tokens)
            time.sleep(2 * pause)
            reply = self.seconds(SHORT_TOKENS, SHORT_TOKENS)
            if prompt.done():
                prompt = pool.submit(self.seconds, self.long_tokens)
            times: list[float] = []
            while not (times and prompt.done()):
                time.sleep(random.uniform(0, pause))
                times.append(self.seconds(SHORT_TOKENS))
            prompt.result()
        return {"reply": reply, "short": statistics.median(times), "slowest short": max(times)}


def measure(engine: Engine, long_tokens: int, token_ids: range) -> Figures:
    with serving(engine) as url:
        client = Client(engine, url, long_tokens, token_ids)
        client.seconds(long_tokens // 4, 4)  # touches the memory
        figures = client.alone()
        return (
            figures
            | client.stream_beside_prompt()
            | client.requests_beside_prompt(figures["prompt alone"] / 10)
        )


ROWS = [
    ("A stream's gap, median", "gap", "gap alone"),
    ("The same, p99", "p99 gap", "gap alone"),
    ("The same, longest", "longest gap", "gap alone"),
    ("The prompt, beside the stream", "prompt", "prompt alone"),
    (f"A {SHORT_TOKENS}-token prompt, median", "short", "short alone"),
    ("The same, slowest", "slowest short", "short alone"),
    (f"The same, with a {SHORT_TOKENS}-token reply", "reply", "reply alone"),
]


def main() -> None:
    parser = argument_parser(__doc__, model="qwen3_30b_slice")
    parser.add_argument("--tokens", type=int, default=8192, help="of the long prompt (%(default)s)")
    parser.add_argument(
        "--cleave-flags",
        action="append",
        help="for a Cleave server, as --cleave-flags='...'; give it again for another [default: int8]",
    )
    parser.add_argument("--llama-server", type=Path, help="the program")
    parser.add_argument(
        "--llama-flags", default="-np 4 -kvu -c 16384 -ub 2048 -lm none", help="(%(default)s)"
    )
    args = parser.parse_args()
    engines = [
        cleave(f"Cleave {flags}".strip(), args.build, args.model, *shlex.split(flags))
        for flags in args.cleave_flags or [shlex.join(INT8)]
    ]
    if args.llama_server:
        engines.append(llama_server(args.llama_server, args.build, args.model, args.llama_flags))
    vocabulary = json.loads((args.model / "config.json").read_text())["vocab_size"]
    token_ids = range(vocabulary // 4, vocabulary)  # without the special ones
    sides = {engine.name: partial(measure, engine, args.tokens, token_ids) for engine in engines}
    results = interleave(args.runs, sides)

    def cell(figures: Figures, key: str, alone: str) -> str:
        before, after = 1000 * figures[alone], 1000 * figures[key]
        return f"{before:,.0f} → {after:,.0f} (× {after / before:.2f})"

    print_table(
        [f"ms alone → beside {args.tokens:,} tokens", *results],
        ([name, *(cell(figures, *keys) for figures in results.values())] for name, *keys in ROWS),
    )


if __name__ == "__main__":
    main()
