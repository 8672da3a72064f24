"""Asks a server for tokens and their log-probabilities, in a form that compares exactly."""

import json
from dataclasses import dataclass
from pathlib import Path

DATA = Path(__file__).parent / "data"
# What the published models that tests download have beside their weights.
SMALL_FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
MODES = {
    "float32": ("--dtype", "float32"),
    "default": (),
    "float16": ("--dtype", "float16"),
    "int8": ("--quantization", "int8"),
}


@dataclass(frozen=True)
class Token:
    id: int
    logprob: float | None  # nothing predicts a prompt's first token
    top: dict[int, float]


def recorded(name):
    """What tools/oracle recorded for a model."""
    return json.loads((DATA / "oracle" / f"{name}.json").read_text())


def token_id(key):
    return int(key.removeprefix("token_id:"))


def tokens_of(choice):
    scores = choice["logprobs"]
    rows = zip(scores["tokens"], scores["token_logprobs"], scores["top_logprobs"], strict=True)
    return [
        Token(token_id(key), logprob, {token_id(other): value for other, value in (top or {}).items()})
        for key, logprob, top in rows
    ]


def complete_together(server, prompts, max_tokens, *, echo=True, **options):
    """One request for all of `prompts`: greedy unless `options` say otherwise, and blind to EOS."""
    fixed = {"ignore_eos": True, "return_token_ids": True, "return_tokens_as_token_ids": True}
    body = {"prompt": prompts, "max_tokens": max_tokens, "echo": echo, "temperature": 0, "logprobs": 3}
    choices = server.post("/v1/completions", body | fixed | options)["choices"]
    results = []
    for prompt, choice in zip(prompts, sorted(choices, key=lambda choice: choice["index"]), strict=True):
        tokens = tokens_of(choice)
        assert len(choice["token_ids"]) == max_tokens
        assert [token.id for token in tokens] == (prompt if echo else []) + choice["token_ids"]
        results.append(tokens)
    return results


def complete(server, prompt, max_tokens, **options):
    """The prompt's tokens, unless `echo=False`, and then the generated ones."""
    return complete_together(server, [prompt], max_tokens, **options)[0]


def ask_with_hits(server, tokens, max_tokens=6, **fields):
    """The reply, and the tokens that were cached."""
    body = {"prompt": tokens, "max_tokens": max_tokens, "temperature": 0, "logprobs": 3} | fields
    response = server.post("/v1/completions", body | {"ignore_eos": True, "return_tokens_as_token_ids": True})
    return tokens_of(response["choices"][0]), response["usage"]["prompt_tokens_details"]["cached_tokens"]
