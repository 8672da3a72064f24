"""Measures speculative decoding against `--no-speculation`, with servers that take the same requests in turn.

By default it runs the V4 slice. A random drafter is never right, so for the gain at a given acceptance the
script times each drafter's passes, and apart from that a prediction with so many right tokens.
With `--real`, it asks a real model with default flags to return an edited file, and to write prose.
"""

import argparse
import contextlib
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
TOPICS = ("a lighthouse keeper", "the history of tea", "why the sky is blue", "a journey by night train")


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


def predicted(url: str, run: int, right_share: float) -> Body:
    reply = timed(url, sampled(run))[1]["choices"][0]["token_ids"]
    dice = random.Random(run)
    guess = [token if dice.random() < right_share else token ^ 1 for token in reply]
    return sampled(run) | {"prediction": {"type": "content", "content": guess}}


def report_predictions(args: argparse.Namespace) -> None:
    with pair(args, *RANDOM_WEIGHTS) as urls:
        rows = [
            (f"{share:.0%}", speed_up(urls, args.runs, lambda run: predicted(urls["plain"], run, share)))  # noqa: B023
            for share in (1, *reversed(ACCEPTANCES), 0)
        ]
    print_table(["Right tokens in the prediction", "Speed-up"], rows)


def step_cost(args: argparse.Namespace, plain: str, overrides: Body, method: str, length: int) -> float:
    """The time of a step with a draft of so many wrong tokens, over that of a plain step."""
    config = json.dumps({"method": method, "num_speculative_tokens": length})
    flags = ["--speculative-config", config, "--hf-overrides", json.dumps(overrides)]

    def step_seconds(url: str, run: int) -> float:
        # The last steps have no room for a whole draft, and are the same in both replies.
        guess = {"prediction": {"type": "content", "content": [0] * 99}} if method == "ngram" else {}
        return timed(url, sampled(run, 24) | guess)[0] - timed(url, sampled(run, 8) | guess)[0]

    with serving(args.build, args.model, *RANDOM_WEIGHTS, *flags) as (url, _):
        step_seconds(url, 0)
        return statistics.median(step_seconds(url, run) / step_seconds(plain, run) for run in range(args.runs))


def report_drafters(args: argparse.Namespace) -> None:
    config = json.loads((args.model / "config.json").read_text())
    layers = config["num_hidden_layers"]
    dspark = {"dspark_block_size": 5, "dspark_target_layer_ids": list(range(layers))[-3:]}
    dspark["compress_ratios"] = [*config["compress_ratios"][:layers], 0, 0, 0]
    drafters = {"ngram": {}, "mtp": {"num_nextn_predict_layers": 1}, "dspark": dspark}
    with serving(args.build, args.model, *DUMMY) as (plain, _):
        costs = {
            method: {length: step_cost(args, plain, overrides, method, length) for length in LENGTHS}
            for method, overrides in drafters.items()
        }
    verifying = costs["ngram"]

    def best_gain(method: str, acceptance: float, depth: int) -> str:
        """In a model of that depth, whose steps are as much longer, and whose drafter is the same."""

        def gain(length: int) -> float:
            drafting = (costs[method][length] - verifying[length]) * layers / depth
            return sum(acceptance**place for place in range(length + 1)) / (verifying[length] + drafting)

        length = max(LENGTHS, key=gain)
        return f"{gain(length):.2f} with {length}"

    names = {"ngram": "Verifying alone", "mtp": "With MTP", "dspark": "With DSpark"}
    print_table(
        ["Time of a step, by draft tokens", *map(str, LENGTHS)],
        ([names[method], *(f"{cost:.2f}" for cost in row.values())] for method, row in costs.items()),
    )
    cases = [(acceptance, depth) for depth in (layers, args.whole_layers) for acceptance in ACCEPTANCES]
    print_table(
        ["Projected gain", *(f"{depth} layers, {acceptance:.0%}" for acceptance, depth in cases)],
        ([names[method], *(best_gain(method, *case) for case in cases)] for method in ("mtp", "dspark")),
    )


def report_real_model(args: argparse.Namespace) -> None:
    source = (ROOT / "bench" / "paired_requests.py").read_text()
    order = "Rename the variable `quarter` to `skipped` in this file. Reply with the whole file, and no more."

    def chat(text: str, **options: object) -> Body:
        return {"messages": [{"role": "user", "content": text}], "cache_salt": str(random.random())} | options

    def edit(_run: int) -> Body:
        return chat(f"{order}\n\n```python\n{source}```", temperature=0, max_tokens=1000)

    def prose(run: int, streams: int, tokens: int) -> Body:
        text = f"Write a long essay about {TOPICS[run % len(TOPICS)]}."
        return chat(text, temperature=0.7, seed=run, n=streams, max_tokens=tokens)

    cases: dict[str, Callable[[int], Body]] = {
        "A file with one change": edit,
        "The same, with the file as `prediction`": lambda run: (
            edit(run) | {"prediction": {"type": "content", "content": source}}
        ),
        "Prose, one stream": lambda run: prose(run, 1, 256),
        "Prose, 32 streams": lambda run: prose(run, 32, 96),
    }
    with pair(args) as urls:
        print_table(["Request", "Speed-up"], ([name, speed_up(urls, args.runs, of)] for name, of in cases.items()))


def main() -> None:
    parser = argument_parser(__doc__, model="v4_flash_slice")
    parser.add_argument("--real", type=Path, help="the folder of a real chat model")
    parser.add_argument("--whole-layers", type=int, default=43, help="of the model that the slice is of")
    args = parser.parse_args()
    if args.real:
        args.model = args.real
        report_real_model(args)
    else:
        report_predictions(args)
        report_drafters(args)


if __name__ == "__main__":
    main()
