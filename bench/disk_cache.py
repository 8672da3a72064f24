#!/usr/bin/env python3
"""Measures how much sooner a long prompt is answered from --prefix-cache-dir, and what writing it costs."""

import os
import random
import tempfile
import time
from pathlib import Path

from measuring import DUMMY, Figures, argument_parser, call, interleave, print_table, serving

REPLY_TOKENS = 256


def timed(url: str, prompt: list[int], max_tokens: int = 1) -> tuple[float, int]:
    """The seconds, and the cached tokens."""
    start = time.perf_counter()
    reply = call(f"{url}/v1/completions", {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True})
    return time.perf_counter() - start, reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def drop_from_page_cache(files: list[Path]) -> None:
    for file in files:
        with file.open() as opened:
            os.fsync(opened)
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argument_parser(__doc__, model="v4_flash_slice")
    parser.add_argument("--tokens", type=int, default=8192, help="in the prompt")
    parser.add_argument("--folder", type=Path, help="on the disk to measure; the default is the build folder")
    arguments = parser.parse_args()
    prompt = random.choices(range(256), k=arguments.tokens)

    def compute(*flags: str) -> Figures:
        with serving(arguments.build, arguments.model, *DUMMY, *flags) as (url, _):
            return {"prompt": timed(url, prompt)[0], "reply": timed(url, prompt, REPLY_TOKENS)[0]}

    def compute_and_restore() -> Figures:
        with tempfile.TemporaryDirectory(dir=arguments.folder or arguments.build) as folder:
            flag = f"--prefix-cache-dir={folder}"
            figures = compute(flag)
            files = list(Path(folder).rglob("*.kv"))
            drop_from_page_cache(files)
            with serving(arguments.build, arguments.model, *DUMMY, flag) as (url, _):
                figures["restored"], figures["cached"] = timed(url, prompt)
                figures["from memory"] = timed(url, prompt)[0]
            return figures | {"bytes": sum(file.stat().st_size for file in files)}

    plain, disk = interleave(arguments.runs, {"plain": compute, "disk": compute_and_restore}).values()
    cases = [
        ("Computed, without a folder", plain["prompt"]),
        ("Computed and written", disk["prompt"]),
        ("From disk, after a restart", disk["restored"]),
        ("From memory", disk["from memory"]),
    ]
    print_table(
        ["First token", "Seconds", "Times sooner"],
        ([name, f"{seconds:.2f}", f"{plain['prompt'] / seconds:.2f}"] for name, seconds in cases),
    )
    print(f"{disk['cached']:.0f} tokens were restored, and the folder held {disk['bytes'] / 2**20:.0f} MiB.")
    print(
        f"A reply of {REPLY_TOKENS} tokens took {disk['reply'] / plain['reply']:.2f} times as long with it."
    )


if __name__ == "__main__":
    main()
