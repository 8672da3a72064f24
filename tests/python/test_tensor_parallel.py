"""Splitting attention by head changes no bit."""

import pytest
import tiny
from marks import slow
from same_bits import PLAINEST, answers_at_once, answers_one_by_one
from scoring import MODES
from serving import Server

LAYOUTS = [
    "--ffn-ranks 0",
    "--ffn-ranks 2 --stages 3 --max-num-batched-tokens 37 --shared-experts ffn",
    "--ffn-ranks 1 --data-parallel-size 2 --max-num-batched-tokens 1",  # fewer tokens than ranks
]


@pytest.mark.parametrize(
    ("name", "mode", "size"),
    [
        ("qwen3_moe", "int8", 4),  # fewer KV heads than ranks
        ("olmoe", "default", 2),  # a norm over all heads
        ("granitemoe_biases", "float32", 3),
        ("mixtral_window", "float16", 2),
        ("llama", "default", 2),
        ("deepseek_v2", "float32", 3),
        ("deepseek_v32_fp8", "default", 4),
        ("deepseek_v4_flash", "default", 2),
        ("deepseek_v4_awkward", "int8", 3),
        ("qwen3_5_moe_fp8", "default", 4),
        ("qwen4_exp", "int8", 4),
        slow("qwen4_exp_awkward", "float32", 3),
        slow("glm_moe_dsa_fp8", "default", 2),
        ("glm5_next_awkward", "default", 3),
    ],
)
def test_the_bits_are_those_of_one_rank(build_dir, tmp_path, name, mode, size):
    arguments = (build_dir, tiny.build(name, tmp_path), *MODES[mode])
    with Server(*arguments, *PLAINEST) as server:
        expected = answers_one_by_one(server)
    for layout in LAYOUTS:
        with Server(*arguments, "--tensor-parallel-size", size, "--threads", 1, *layout.split()) as server:
            assert answers_at_once(server) == expected, layout
