"""What the benchmark scripts share."""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import tempfile
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RANDOM_WEIGHTS = ["--load-format", "dummy"]
# A random model's replies often loop, and n-grams would then hide the speed of a step.
DUMMY = [*RANDOM_WEIGHTS, "--no-speculation"]
INT8 = ["--quantization", "int8"]
# Cleave asks for huge pages by itself. This gets them for a peer.
WITH_HUGE_PAGES = ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"]

Figures = dict[str, float]


def argument_parser(description: str | None, *, model: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--runs", type=int, default=5, help="interleaved runs of each side")
    if model:
        default = ROOT / "bench" / model
        parser.add_argument("--model", type=Path, default=default, help="a folder with a config.json")
    return parser


def output_of(*command: object, with_errors: bool = False) -> str:
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise SystemExit(f"error: cannot run {command[0]}: {error.strerror}") from None
    if done.returncode != 0:
        raise SystemExit(f"error: {command[0]} failed:\n{done.stderr}")
    return done.stdout + done.stderr if with_errors else done.stdout


def machine_limits(build: Path) -> Figures:
    """Bytes read in a second, and operations of each type, on so many threads."""
    report = json.loads(output_of(build / "limits_bench"))
    return {
        "threads": report["threads"],
        "read": report["read_bytes_per_second"],
        **report["operations_per_second"],
    }


def call(url: str, body: object = None) -> dict[str, Any]:
    data = None if body is None else json.dumps(body).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as response:
        answer: dict[str, Any] = json.load(response)
    return answer


@contextlib.contextmanager
def serving(build: Path, model: Path, *flags: str) -> Iterator[tuple[str, int]]:
    """Yields the server's address and process id."""
    command = [str(build / "cleave"), "serve", str(model), "--port=0", *flags]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            address = re.search(r"http://\S+", server.stdout.readline() if server.stdout else "")
            if not address:
                log.seek(0)
                raise SystemExit(f"error: this did not start: {' '.join(command)}\n{log.read()}")
            yield address.group(), server.pid
        finally:
            server.terminate()


def bench_cases(build: Path, model: Path, *flags: object) -> Figures:
    """Tokens per second by case, and the memory figures."""
    report: dict[str, Any] = json.loads(
        output_of(build / "cleave", "bench", "model", model, "--json", *flags)
    )
    memory = {key: value for key, value in report.items() if key.endswith("_bytes")}
    return {case["name"]: case["tokens_per_second"] for case in report["cases"]} | memory


def bench_dummy(build: Path, model: Path, *flags: object) -> Figures:
    return bench_cases(build, model, *DUMMY, *flags)


def bench_model(build: Path, model: Path, *flags: object) -> Figures:
    return bench_dummy(build, model, *INT8, *flags)


def interleave(runs: int, sides: Mapping[str, Callable[[], Figures]]) -> dict[str, Figures]:
    """Each side's median figures. The sides take turns, as a machine's speed drifts from minute to minute."""
    rounds = [{name: measure() for name, measure in sides.items()} for _ in range(runs)]
    return {
        name: {key: statistics.median(each[name][key] for each in rounds) for key in rounds[0][name]}
        for name in sides
    }


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print()
