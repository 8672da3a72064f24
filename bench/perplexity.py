#!/usr/bin/env python3
"""Compares Cleave's perplexity on GGUF files with that of llama.cpp's llama-perplexity.

Both cut the text into chunks of 512 tokens, and score the second half of each.
"""

import argparse
import math
import re
import statistics
from pathlib import Path

from measuring import ROOT, call, output_of, print_table, serving

CHUNK = 512


def our_perplexity(build: Path, gguf: Path, text: str, chunks: int) -> float:
    with serving(build, gguf, "--max-model-len", str(2 * CHUNK)) as (url, _):
        start = call(f"{url}/tokenize", {"prompt": ""})["tokens"]  # BOS, for a model that has one
        tokens = call(f"{url}/tokenize", {"prompt": text})["tokens"]
        scores: list[float] = []
        for first in range(0, min(chunks, len(tokens) // CHUNK) * CHUNK, CHUNK):
            prompt = start + tokens[first + len(start) : first + CHUNK]
            body = {"prompt": prompt, "max_tokens": 0, "echo": True, "logprobs": 0}
            choice = call(f"{url}/v1/completions", body)["choices"][0]
            scores += choice["logprobs"]["token_logprobs"][CHUNK // 2 + 1 :]
    return math.exp(-statistics.fmean(scores))


def their_perplexity(program: Path, gguf: Path, text: Path, chunks: int) -> float:
    flags = ["-c", CHUNK, "--chunks", chunks, "--no-escape"]
    output = output_of(program, "-m", gguf, "-f", text, *flags, with_errors=True)
    if not (estimate := re.search(r"Final estimate: PPL.* = ([\d.]+)", output)):
        raise SystemExit(f"error: {program} gave no estimate:\n{output[-2000:]}")
    return float(estimate[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="GGUF")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--llama", type=Path, required=True, metavar="PROGRAM", help="llama-perplexity")
    parser.add_argument("--text", type=Path, required=True, metavar="FILE")
    parser.add_argument("--chunks", type=int, default=16, help="the most that are scored")
    args = parser.parse_args()
    rows = []
    for gguf in args.files:
        ours = our_perplexity(args.build, gguf, args.text.read_text(encoding="utf-8"), args.chunks)
        theirs = their_perplexity(args.llama, gguf, args.text, args.chunks)
        rows.append([gguf.stem, f"{theirs:.3f}", f"{ours:.3f}", f"{100 * (ours / theirs - 1):+.2f} %"])
    print_table(["Perplexity", "llama.cpp", "Cleave", "Difference"], rows)


if __name__ == "__main__":
    main()
