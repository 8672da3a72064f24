"""Tiny models through the real CUDA code, on the stand-in for a GPU."""

import pytest
from gpu_cases import STAND_IN_CASES, Case
from marks import slow
from serving import Server
from tiny_configs import CONFIGS

# The stand-in takes 5 to 30 seconds for each case of a larger model. These cover each kind of attention.
QUICK_CASES = {
    Case("deepseek_v2", "nvshmem-2a2f"),
    Case("deepseek_v32", "both"),
    Case("deepseek_v4_flash", "colocated", "default"),
    Case("qwen4_exp_fp8", "colocated", "default"),
}
CASES = [
    slow(case) if case.model not in CONFIGS and case not in QUICK_CASES else case for case in STAND_IN_CASES
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_cuda_matches_transformers(stand_in_dir, tmp_path, case):
    with Server(stand_in_dir, case.build(tmp_path), *case.flags) as server:
        case.check(server)
