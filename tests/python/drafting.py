"""What the tests of speculative decoding share."""

import json

from scraping import Metrics


def config(**keys):
    return ("--speculative-config", json.dumps(keys))


def ask(server, request, prediction=None):
    body = {"max_tokens": 30, "temperature": 0, "logprobs": 2, "ignore_eos": True, "return_token_ids": True}
    if prediction is not None:
        body["prediction"] = {"type": "content", "content": prediction}
    return server.post("/v1/completions", body | request)


def counts(server, drafter=None):
    """The tokens that were drafted, and those accepted."""
    metrics, labels = Metrics(server), {"drafter": drafter} if drafter else {}
    return tuple(metrics(f"spec_decode_num_{kind}_tokens_total", **labels) for kind in ("draft", "accepted"))
