"""What the tests of speculative decoding share."""

import json
import subprocess

import numpy as np
import pytest
from oracle_checks import TOLERANCE
from scoring import recorded
from scraping import Metrics
from serving import DEADLINE_S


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


def assert_drafts_match_reference(build_dir, model, name, way):
    record = recorded(f"drafters/{name}")
    command = [build_dir / "drafter_driver", model, way]
    lines = subprocess.check_output(command, input=json.dumps(record), text=True, timeout=DEADLINE_S)
    for expected, line in zip(record["drafts"], lines.splitlines(), strict=True):
        logits = np.array(json.loads(line))
        logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        ours = np.take_along_axis(logprobs, np.array(expected["top_ids"]), axis=1)
        assert ours == pytest.approx(np.array(expected["top_logprobs"]), abs=TOLERANCE), expected["length"]
