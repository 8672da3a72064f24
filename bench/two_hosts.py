#!/usr/bin/env python3
"""Times a model on one host and on two, of one core each, beside what `cleave plan` predicts.

The hosts are network namespaces, and run the plan's own commands. The plan is fed by `cleave bench machine`
and `cleave bench link`.
"""

import contextlib
import json
import os
import random
import re
import secrets
import shlex
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from measuring import DUMMY, Figures, argument_parser, interleave, output_of, print_table
from namespaces import ADDRESSES, TwoHosts, enter_own_namespace
from paired_requests import seconds_to_answer

# Sequences, and each one's tokens in and out.
CASES = {"prefill": (1, 512, 1), "decode 1": (1, 1, 32), "decode 8": (8, 1, 8)}
FLAGS = [*DUMMY, "--no-enable-prefix-caching", "--kv-cache-memory", "256M"]


def await_match(process: subprocess.Popen[str], pattern: str) -> str:
    lines = []
    for line in process.stdout or ():
        if found := re.search(pattern, line):
            return found[1]
        lines.append(line)
    raise SystemExit(f"error: this failed: {process.args!r}\n{''.join(lines)}")


class Bench:
    def __init__(self, hosts: TwoHosts, build: Path, model: Path) -> None:
        self.hosts, self.cleave, self.model = hosts, build / "cleave", model

    def measure_machines(self, count: int) -> str:
        """All at once, as they share a memory. Each gets the mean figures, so that their shares are equal."""
        command = (self.cleave, "bench", "machine", self.model, "--json")
        with ThreadPoolExecutor() as pool:
            outputs = pool.map(lambda launcher: output_of(*launcher, *command), self.hosts.launchers[:count])
            reports = [json.loads(output) for output in outputs]
        keys = {"bandwidth": "bytes_per_second", "tflops": "tflops"}
        return f"{count}x{reports[0]['memory_bytes']}" + "".join(
            f":{kind}{name}={statistics.mean(each[kind.replace('-', '_') + key] for each in reports):.6f}"
            for kind in ("", "expert-")
            for name, key in keys.items()
        )

    def measure_link(self, is_delayed: bool) -> list[str]:
        self.hosts.delay(is_delayed)
        command = (self.cleave, "bench", "link")
        with self.hosts.run(0, *command, "--listen", ADDRESSES[0]) as listener:
            endpoint = await_match(listener, r"--connect (\S+)")
            return output_of(*self.hosts.launchers[1], *command, "--connect", endpoint).split()

    def plan(self, machines: str, *flags: object) -> Any:
        layout = ("--machines", machines, "--tensor-parallel-size", machines.partition("x")[0])
        return json.loads(output_of(self.cleave, "plan", self.model, "--json", *FLAGS, *layout, *flags))

    def serve(self, count: int, stack: contextlib.ExitStack) -> str:
        """Returns the server's address."""
        plan = self.plan(f"{count}x1T", "--link-latency", 0, "--link-overhead", 0)
        processes = []
        for host, machine in enumerate(plan["machines"]):
            words = [word.replace("$FIRST", ADDRESSES[0]) for word in shlex.split(machine["commands"][0])]
            port = [] if host else ["--port", "0"]
            processes.append(stack.enter_context(self.hosts.run(host, self.cleave, *words[1:], *port)))
        return await_match(processes[0], r"Serving .* at (http://\S+)")

    def time(self, url: str, is_delayed: bool) -> Figures:
        self.hosts.delay(is_delayed)
        figures = {}
        for case, (sequences, tokens_in, tokens_out) in CASES.items():
            prompts = [random.choices(range(256), k=tokens_in) for _ in range(sequences)]
            seconds = seconds_to_answer(
                url, {"prompt": prompts, "max_tokens": tokens_out, "ignore_eos": True}
            )
            figures[case] = sequences * max(tokens_in, tokens_out) / seconds
        return figures

    def predict(self, machines: str, link: Sequence[str]) -> Figures:
        figures = {}
        for case, (sequences, tokens_in, tokens_out) in CASES.items():
            plan = self.plan(
                machines, "--context", tokens_in + tokens_out // 2, "--concurrency", sequences, *link
            )
            if plan["ffn_ranks"] != len(plan["machines"]):
                raise SystemExit("error: at this delay, the plan leaves a host without experts")
            figures[case] = next(rate["tokens_per_second"] for rate in plan["rates"] if rate["name"] == case)
        return figures

    def compare(self, url: str, count: int, links: dict[bool, list[str]]) -> Figures:
        machines = self.measure_machines(count)
        print(f"--machines {machines}", flush=True)
        figures = {}
        for is_delayed, link in links.items():
            measured, predicted = self.time(url, is_delayed), self.predict(machines, link)
            for case in measured:
                figures[f"{case} {is_delayed} measured"] = measured[case]
                figures[f"{case} {is_delayed} predicted"] = predicted[case]
        return figures


def main() -> None:
    parser = argument_parser(__doc__, model="v4_flash_slice")
    parser.add_argument("--delay", type=float, default=1, help="milliseconds added in each direction")
    args = parser.parse_args()
    enter_own_namespace()
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ |= {"CLEAVE_CLUSTER_TOKEN": secrets.token_hex(), "XDG_CACHE_HOME": cache}
        bench = Bench(stack.enter_context(TwoHosts(args.delay / 1000)), args.build, args.model)
        links = {is_delayed: bench.measure_link(is_delayed) for is_delayed in (True, False)}
        print(*map(" ".join, links.values()), sep="\n")
        one, two = bench.serve(1, stack), bench.serve(2, stack)
        for url in (one, two):
            bench.time(url, False)  # pays for fresh memory
        sides = {
            "one": partial(bench.compare, one, 1, {False: []}),
            "two": partial(bench.compare, two, 2, links),
        }
        medians = interleave(args.runs, sides)

    rows = [
        ("One host", "one", False),
        ("Two hosts", "two", False),
        (f"Two hosts, {args.delay:g} ms apart", "two", True),
    ]
    for case in CASES:
        table = []
        for name, side, is_delayed in rows:
            measured, predicted = (
                medians[side][f"{case} {is_delayed} {kind}"] for kind in ("measured", "predicted")
            )
            gain = measured / medians["one"][f"{case} False measured"]
            table.append(
                [
                    name,
                    f"{measured:.1f}",
                    f"{gain:.2f}",
                    f"{predicted:.1f}",
                    f"{100 * (predicted / measured - 1):+.0f} %",
                ]
            )
        print_table([f"Tokens/s, {case}", "Measured", "÷ one host", "Predicted", "Error"], table)


if __name__ == "__main__":
    main()
