"""Tokenizers in Kimi's files, and the `tiktoken` package set up as Kimi sets it up."""

import base64
import itertools
import json

import tiktoken

UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LEAD, ENDING = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
WORDS = (
    rf"[\p{{Han}}]+|{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
RESERVED = 256
BYTES = [bytes([byte]) for byte in range(256)]


def save(folder, tokens, named, **config):
    """`tokens` are in the order of their ranks. `named` maps ids to entries of `added_tokens_decoder`."""
    lines = (b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))
    (folder / "tiktoken.model").write_bytes(b"".join(lines))
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": named} | config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def reference(tokens, named):
    names = {i: f"<|reserved_token_{i}|>" for i in range(len(tokens), len(tokens) + RESERVED)}
    names |= {i: entry["content"] for i, entry in named.items()}
    return tiktoken.Encoding(
        "kimi",
        pat_str=WORDS,
        mergeable_ranks={token: rank for rank, token in enumerate(tokens)},
        special_tokens={name: i for i, name in names.items()},
    )


def slices(text):
    """Kimi cuts every 400,000 characters, and then every 25,000 within a run of spaces or of others."""
    for start in range(0, len(text), 400_000):
        block, cuts, at = text[start : start + 400_000], [0], 0
        for _, run in itertools.groupby(block, str.isspace):
            length = sum(1 for _ in run)
            cuts += range(at + 25_000, at + length, 25_000)
            at += length
        yield from (block[begin:end] for begin, end in itertools.pairwise([*cuts, len(block)]))


def encode(encoding, text):
    return [i for part in slices(text) for i in encoding.encode(part, allowed_special="all")]
