"""Holds a server to what transformers computed for the same tiny model."""

import math

import numpy as np
import pytest
from machine import ISA_FLAGS, has_isa
from scoring import complete, recorded

TOLERANCE = 1e-4
# Rounded activations flip a few routers' choices, so the bounds are on the median and the mean error.
# They are about twice what transformers itself loses in bfloat16, or with int8 weights and rows.
ROUNDED_BOUNDS = {"default": (0.04, 0.07), "float16": (0.04, 0.07), "int8": (0.1, 0.16)}
TOP_TOKEN_BOUND = 0.1
EACH_ISA = [
    pytest.param(isa, marks=pytest.mark.skipif(not has_isa(isa), reason=f"this CPU has no {isa}"))
    for isa in ISA_FLAGS
]


def assert_matches_transformers(server, name):
    errors = []
    for case in recorded(name)["cases"]:
        prompt = case["prompt"]
        tokens = complete(server, prompt, len(case["top_ids"]))
        assert tokens[0].logprob is None
        scores = [token.logprob for token in tokens[1 : len(prompt)]]
        np.testing.assert_allclose(scores, case["prompt_logprobs"], rtol=0, atol=TOLERANCE)
        errors += list(np.abs(np.subtract(scores, case["prompt_logprobs"])))
        for token, ids, logprobs in zip(
            tokens[len(prompt) :], case["top_ids"], case["top_logprobs"], strict=True
        ):
            assert (token.id, token.logprob) == (ids[0], pytest.approx(logprobs[0], abs=TOLERANCE))
            assert token.top == pytest.approx(dict(zip(ids, logprobs, strict=True)), abs=TOLERANCE)
    return errors


def assert_close_to_transformers(server, name, mode):
    errors = []
    for case in recorded(name)["cases"]:
        text = case["prompt"] + [ids[0] for ids in case["top_ids"]]
        expected = case["prompt_logprobs"] + [logprobs[0] for logprobs in case["top_logprobs"]]
        scored = complete(server, text, 0)[1:]
        errors += [abs(token.logprob - value) for token, value in zip(scored, expected, strict=True)]
    median_bound, mean_bound = ROUNDED_BOUNDS[mode]
    assert np.median(errors) < median_bound, f"the median error is {np.median(errors)}"
    assert np.mean(errors) < mean_bound, f"the mean error is {np.mean(errors)}"
    return errors


def assert_top_token_stays_close(server, name):
    """Teacher-forced, and in the median. A token that has left the server's top five is infinitely wrong."""
    record = recorded(name)
    tokens = complete(server, record["cases"][-1]["prompt"], 0, logprobs=5)[1:]
    rows = zip(tokens, record["likeliest"]["ids"], record["likeliest"]["logprobs"], strict=True)
    errors = [abs(token.top.get(best, -math.inf) - logprob) for token, best, logprob in rows]
    assert np.median(errors) < TOP_TOKEN_BOUND
