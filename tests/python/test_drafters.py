"""A wrong drafter would only be slow, so its own logits are held to those of its reference."""

import json
import subprocess

import numpy as np
import pytest
import tiny
import tiny_deepseek
import tiny_hybrids
from scoring import recorded
from serving import DEADLINE_S

TOLERANCE = 1e-4
DEEPSEEK = ["deepseek_v3", "deepseek_v32", "deepseek_v4", "deepseek_v4_dspark"]
HYBRIDS = ["qwen3_5_moe", "qwen4_exp", "glm_moe_dsa", "glm5_next"]


@pytest.mark.parametrize("way", ["prefill", "decode"])
@pytest.mark.parametrize("name", DEEPSEEK + HYBRIDS)
def test_drafts_match_the_reference(build_dir, tmp_path, name, way):
    record = recorded(f"drafters/{name}")
    fingerprint = (tiny_hybrids if name in HYBRIDS else tiny_deepseek).drafter_fingerprint(name)
    assert record["fingerprint"] == fingerprint, "the record is stale"
    command = [build_dir / "drafter_driver", tiny.build(name, tmp_path), way]
    lines = subprocess.check_output(command, input=json.dumps(record), text=True, timeout=DEADLINE_S)
    for expected, line in zip(record["drafts"], lines.splitlines(), strict=True):
        logits = np.array(json.loads(line))
        logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        ours = np.take_along_axis(logprobs, np.array(expected["top_ids"]), axis=1)
        assert ours == pytest.approx(np.array(expected["top_logprobs"]), abs=TOLERANCE), expected["length"]
