"""Measures speculative decoding against `--no-speculation`, with servers that take the same requests in turn.

By default it runs the V4 slice. A random drafter is never right, so the gain at a given acceptance is
projected from the times of verifying and of drafting.
With `--real`, it asks a real model with default flags to return an edited file, and to write prose.
"""

import argparse
import contextlib
import functools
import json
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from measuring import DUMMY, RANDOM_WEIGHTS, ROOT, argument_parser, call, print_table, serving
from paired_requests import speed_ratio

Body = dict[str, Any]

REPLY_TOKENS = 96
ACCEPTANCES = (0.6, 0.85)
LENGTHS = (1, 2, 3, 5)
NAMES = {"mtp": "MTP", "dspark": "DSpark"}
ESSAY = "Write a long essay about the history of tea."


@contextlib.contextmanager
def pair(args: argparse.Namespace, *flags: str) -> Iterator[dict[str, str]]:
    with (
        serving(args.build, args.model, *flags, "--no-speculation") as (plain, _),
        serving(args.build, args.model, *flags) as (drafting, _),
    ):
        yield {"plain": plain, "drafting": drafting}


def timed(url: str, body: Body) -> tuple[float, Body]:
    start = time.perf_counter()
    answer = call(url + ("/v1/chat/completions" if "messages" in body else "/v1/completions"), body)
    return time.perf_counter() - start, answer


def speed_up(urls: Mapping[str, str], runs: int, body_of: Callable[[int], Body]) -> str:
    rounds = []
    for run in range(runs + 1):
        body = body_of(run)
        results = {name: timed(urls[name], body) for name in sorted(urls, reverse=run % 2 == 1)}
        if results["plain"][1]["choices"] != results["drafting"][1]["choices"]:
            raise SystemExit("error: drafts have changed a reply")
        rounds.append({name: seconds for name, (seconds, _) in results.items()})
    return speed_ratio(rounds[1:], "drafting", "plain")  # the first pays for fresh memory


def sampled(run: int, tokens: int = REPLY_TOKENS) -> Body:
    """So hot that the reply has no loop for n-grams to find."""
    options = {"temperature": 2, "seed": run, "ignore_eos": True, "return_token_ids": True}
    return {"prompt": [run + 1], "max_tokens": tokens} | options


def predicted(url: str, right_share: float, run: int) -> Body:
    reply = timed(url, sampled(run))[1]["choices"][0]["token_ids"]
    dice = random.Random(run)
    guess = [token if dice.random() < right_share else token ^ 1 for token in reply]
    return sampled(run) | {"prediction": {"type": "content", "content": guess}}


def drafter_overrides(model: Path) -> dict[str, Body]:
    """What gives the model each drafter, by its method."""
    config = json.loads((model / "config.json").read_text())
    layers = config["num_hidden_layers"]
    dspark = {"dspark_block_size": 5, "dspark_target_layer_ids": list(range(layers))[-3:]}
    dspark["compress_ratios"] = [*config["compress_ratios"][:layers], 0, 0, 0]
    return {"mtp": {"num_nextn_predict_layers": 1}, "dspark": dspark}


def report_default_flags(args: argparse.Namespace) -> None:
    rows = []
    with pair(args, *RANDOM_WEIGHTS) as urls:
        for share in (1, *reversed(ACCEPTANCES), 0):
            body_of = functools.partial(predicted, urls["plain"], share)
            rows.append(
                (f"A prediction with {share:.0%} of its tokens right", speed_up(urls, args.runs, body_of))
            )
    for method, overrides in drafter_overrides(args.model).items():
        with pair(args, *RANDOM_WEIGHTS, "--hf-overrides", json.dumps(overrides)) as urls:
            rows.append((f"A random {NAMES[method]} drafter", speed_up(urls, args.runs, sampled)))
    print_table(["Drafts", "Speed-up"], rows)


def step_costs(args: argparse.Namespace, plain: str, method: str, overrides: Body) -> dict[int, float]:
    """By the length of its wrong draft, the time of a step over that of one on the `plain` server."""
    guess = {"prediction": {"type": "content", "content": [0] * 99}} if method == "ngram" else {}

    def steps_seconds(url: str, run: int) -> float:
        # The prefill, and the last steps, which have no room for a whole draft, are in both replies.
        return timed(url, sampled(run, 18) | guess)[0] - timed(url, sampled(run, 7) | guess)[0]

    costs = {}
    for length in LENGTHS:
        config = json.dumps({"method": method, "num_speculative_tokens": length})
        flags = [*RANDOM_WEIGHTS, "--speculative-config", config, "--hf-overrides", json.dumps(overrides)]
        with serving(args.build, args.model, *flags) as (url, _):
            timed(url, sampled(0, 7) | guess)
            ratios = [steps_seconds(url, run) / steps_seconds(plain, run) for run in range(args.runs)]
        costs[length] = statistics.median(ratios)
    return costs


def report_drafters(args: argparse.Namespace) -> None:
    """A drafter reads the head for each pass, so it is timed with the whole model's vocabulary."""
    whole = json.loads((args.whole / "config.json").read_text())
    depth = (
        whole["num_hidden_layers"] / json.loads((args.model / "config.json").read_text())["num_hidden_layers"]
    )
    vocabulary = {"vocab_size": whole["vocab_size"]}
    with serving(args.build, args.model, *DUMMY) as (plain, _):
        verifying = step_costs(args, plain, "ngram", {})
        undrafted = step_costs(args, plain, "ngram", vocabulary)
        drafting: dict[str, dict[int, float]] = {}
        for method, overrides in drafter_overrides(args.model).items():
            costs = step_costs(args, plain, method, overrides | vocabulary)
            drafting[NAMES[method]] = {
                length: (costs[length] - undrafted[length]) / depth for length in LENGTHS
            }

    def best_gain(name: str, acceptance: float) -> str:
        def gain(length: int) -> float:
            tokens: float = sum(acceptance**place for place in range(length + 1))
            return tokens / (verifying[length] + drafting[name][length])

        length = max(LENGTHS, key=gain)
        return f"{gain(length):.2f}, with drafts of {length}"

    rows = {"Verifying": verifying} | {f"Drafting with {name}": costs for name, costs in drafting.items()}
    print_table(
        ["Plain steps of the whole model, by draft tokens", *map(str, LENGTHS)],
        ([name, *(f"{cost:.2f}" for cost in costs.values())] for name, costs in rows.items()),
    )
    print_table(
        ["Projected speed-up", *(f"{acceptance:.0%} acceptance" for acceptance in ACCEPTANCES)],
        ([name, *(best_gain(name, acceptance) for acceptance in ACCEPTANCES)] for name in drafting),
    )


def report_real_model(args: argparse.Namespace) -> None:
    source = (ROOT / "bench" / "paired_requests.py").read_text()
    order = "Rename `CASES` to `WORKLOADS`."

    def chat(text: str, **options: object) -> Body:
        return {"messages": [{"role": "user", "content": text}]} | options

    def edit(_run: int) -> Body:
        text = f"{order} Show the complete updated file.\n\n```python\n{source}```\n\n{order}"
        return chat(text, temperature=0, max_tokens=1000, cache_salt=str(random.random()))

    def prose(run: int, streams: int, tokens: int) -> Body:
        # The prompt is cached. Otherwise, how many choices share its prefill would depend on a race.
        return chat(ESSAY, temperature=0.7, seed=run * streams, n=streams, max_tokens=tokens)

    cases: dict[str, Callable[[int], Body]] = {
        "A file with one change": edit,
        "The same, with the file as `prediction`": lambda run: (
            edit(run) | {"prediction": {"type": "content", "content": source}}
        ),
        "Prose, one stream": lambda run: prose(run, 1, 256),
        "Prose, 32 streams": lambda run: prose(run, 32, 64),
    }
    with pair(args) as urls:
        print_table(
            ["Request", "Speed-up"], ([name, speed_up(urls, args.runs, of)] for name, of in cases.items())
        )


def main() -> None:
    parser = argument_parser(__doc__, model="v4_flash_slice")
    parser.add_argument("--real", type=Path, help="the folder of a real chat model")
    parser.add_argument(
        "--whole", type=Path, default=ROOT / "bench" / "v4_flash", help="what the slice is of"
    )
    args = parser.parse_args()
    if args.real:
        args.model = args.real
        report_real_model(args)
    else:
        report_default_flags(args)
        report_drafters(args)


if __name__ == "__main__":
    main()
