"""A wrong drafter would only be slow, so its own logits are held to those of its reference."""

import pytest
import tiny
import tiny_deepseek
import tiny_hybrids
from drafting import assert_drafts_match_reference
from scoring import recorded

DEEPSEEK = ["deepseek_v3", "deepseek_v32", "deepseek_v4", "deepseek_v4_dspark"]
HYBRIDS = ["qwen3_5_moe", "qwen4_exp", "glm_moe_dsa", "glm5_next"]


@pytest.mark.parametrize("way", ["prefill", "decode"])
@pytest.mark.parametrize("name", DEEPSEEK + HYBRIDS)
def test_drafts_match_the_reference(build_dir, tmp_path, name, way):
    record = recorded(f"drafters/{name}")
    fingerprint = (tiny_hybrids if name in HYBRIDS else tiny_deepseek).drafter_fingerprint(name)
    assert record["fingerprint"] == fingerprint, "the record is stale"
    assert_drafts_match_reference(build_dir, tiny.build(name, tmp_path), name, way)
