"""Splitting attention among ranks, evenly or not, on one host or several, changes no bit."""

import json
from pathlib import Path

import pytest
import tiny
from hosts import HEADLESS, Site
from marks import slow
from same_bits import PLAINEST, answers_at_once, answers_one_by_one
from scoring import MODES
from serving import Command, Server

LAYOUTS = [
    "--ffn-ranks 0",
    "--ffn-ranks 2 --stages 3 --max-num-batched-tokens 37 --shared-experts ffn",
    "--ffn-ranks 1 --data-parallel-size 2 --max-num-batched-tokens 1",  # fewer tokens than ranks
]
SHARES = {2: "3,1", 3: "1,1,1", 4: "1,5,2,1"}  # by the number of hosts
V4_SLICE = Path(__file__).parents[2] / "bench/v4_flash_slice"


def answers_across_hosts(build_dir, folder, mode, hosts):
    """Each has a shard and an FFN rank. Every link is TLS, as between machines."""
    with Site(build_dir, folder) as site:
        both_roles = ("--local-ranks", 1, "--local-ffn-ranks", 1)
        for _ in range(1, hosts):
            site.member(*HEADLESS, *both_roles)
        layout = ("--tensor-parallel-size", hosts, "--tensor-parallel-shares", SHARES[hosts])
        server = site.front_end(
            *MODES[mode], *layout, "--ffn-ranks", hosts, *both_roles, "--transport", "tls"
        )
        return answers_at_once(server)


@pytest.mark.parametrize(
    ("name", "mode", "size"),
    [
        ("qwen3_moe", "int8", 4),  # fewer KV heads than ranks
        ("olmoe", "default", 2),  # a norm over all heads
        ("granitemoe_biases", "float32", 3),
        ("mixtral_window", "float16", 2),
        ("llama", "default", 2),
        ("deepseek_v2", "float32", 3),
        slow("kimi_k2_fp8", "default", 3),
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
    folder = tiny.build(name, tmp_path)
    arguments = (build_dir, folder, *MODES[mode])
    with Server(*arguments, *PLAINEST) as server:
        expected = answers_one_by_one(server)
    for layout in LAYOUTS:
        with Server(*arguments, "--tensor-parallel-size", size, "--threads", 1, *layout.split()) as server:
            assert answers_at_once(server) == expected, layout
    for hosts in SHARES:
        assert answers_across_hosts(build_dir, folder, mode, hosts) == expected, f"{hosts} hosts"


def attention_bytes(build_dir, *flags):
    with Command(build_dir, "plan", V4_SLICE, "--json", *flags) as command:
        assert command.wait() == 0, command.log
        ranks = json.loads(command.output)["ranks"]
    return [rank["weight_bytes"] for rank in ranks if rank["role"] == "attention"]


def test_nothing_large_is_repeated(build_dir):
    (whole,) = attention_bytes(build_dir)
    assert max(attention_bytes(build_dir, "--tensor-parallel-size", 4)) < 0.35 * whole
    uneven = attention_bytes(build_dir, "--tensor-parallel-size", 3, "--tensor-parallel-shares", "5,2,1")
    assert [part / whole for part in uneven] == pytest.approx([5 / 8, 2 / 8, 1 / 8], abs=0.07)
