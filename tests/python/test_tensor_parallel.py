"""Splitting attention among ranks, evenly or not, on one host or several, changes no bit."""

import json
import re
import time
from pathlib import Path

import pytest
import tiny
from hosts import HEADLESS, Network, Site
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
FAMILIES = {
    "qwen3_moe": "int8",
    "olmoe": "default",
    "granitemoe": "float32",
    "mixtral": "float16",
    "llama": "default",
    "deepseek_v2_lite": "float32",
    "deepseek_v3": "int8",
    "kimi_k2_fp8": "default",
    "deepseek_v32_fp8": "default",
    "deepseek_v4_flash": "default",
    "qwen3_5_moe_fp8": "default",
    "qwen4_exp": "int8",
    "glm_moe_dsa_fp8": "default",
    "glm5_next": "default",
}


@pytest.fixture(scope="module")
def network():
    with Network(max(SHARES)) as network:
        yield network


def colocated_answers(*arguments):
    with Server(*arguments, *PLAINEST) as server:
        return answers_one_by_one(server)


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
    expected = colocated_answers(*arguments)
    for layout in LAYOUTS:
        with Server(*arguments, "--tensor-parallel-size", size, "--threads", 1, *layout.split()) as server:
            assert answers_at_once(server) == expected, layout


@pytest.mark.parametrize(("name", "mode"), FAMILIES.items())
@pytest.mark.parametrize("hosts", [slow(2), 3, slow(4)])
def test_machines_with_a_shard_and_experts_each(build_dir, tmp_path, network, name, mode, hosts):
    folder = tiny.build(name, tmp_path)
    both_roles = ("--local-ranks", 1, "--local-ffn-ranks", 1)
    layout = (
        "--tensor-parallel-size",
        hosts,
        "--tensor-parallel-shares",
        SHARES[hosts],
        "--ffn-ranks",
        hosts,
    )
    with Site(build_dir, folder, network.address(0)) as site:
        server = site.front_end(
            *MODES[mode], *layout, *both_roles, "--stages", hosts - 1, machine=network.machines[0]
        )
        for machine in network.machines[1:hosts]:
            site.member(*HEADLESS, *both_roles, machine=machine)
        assert answers_at_once(server.await_ready()) == colocated_answers(build_dir, folder, *MODES[mode])


def test_neither_metrics_nor_traces_tell_tokens_apart(build_dir, tmp_path):
    """A token's id chooses the shard that embeds it, and in V4's first layers the shards that dispatch it."""
    folder = tiny.build("deepseek_v4_flash", tmp_path)
    layers = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
    flags = (
        "--load-format",
        "dummy",
        "--hf-overrides",
        json.dumps({"num_hash_layers": layers}),
        "--no-speculation",
    )
    seen = []
    for token in (5, 411):
        trace = tmp_path / f"{token}.json"
        with Server(
            build_dir, folder, *flags, "--tensor-parallel-size", 4, "--threads", 1, "--trace", trace
        ) as server:
            server.post("/v1/completions", {"prompt": [token], "max_tokens": 1})
            counts = settled_byte_counts(server)
        seen.append((counts, {(span["pid"], span["name"]) for span in json.loads(trace.read_text())}))
    assert seen[0] == seen[1]
    assert len(seen[0][0]) > 4


def settled_byte_counts(server):
    """Those that are not zero, once two polls of the ranks in a row agree."""
    counts = None
    while True:
        time.sleep(1.1)
        lines = server.request("GET", "/metrics")[1].splitlines()
        before, counts = counts, [line for line in lines if re.search(r"_bytes_total\{.* [1-9]", line)]
        if counts == before:
            return counts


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
