"""Copies of the CPUs' experts on an attention rank's GPU, on the stand-in."""

import os
import re
import signal

import pytest
import tiny_deepseek
import tiny_models
from hosts import FFN, HEADLESS, Site, error_of, stop
from marks import slow
from oracle_checks import TOLERANCE, assert_close_to_transformers, assert_matches_transformers
from rank_processes import rank_pids
from scoring import complete
from scraping import Metrics
from serving import Command, Server, wait_until

CPU_EXPERTS = ("--device", "cuda", "--ffn-device", "cpu", "--threads", 1)
EXACT = (*CPU_EXPERTS, "--kv-cache-memory", "16MiB", "--dtype", "float32", "--no-enable-prefix-caching")
LAYERS, EXPERTS, TOP_K = 2, 16, 4  # of qwen3_moe
A_QUARTER = ("--gpu-expert-memory", "400KiB")
NO_MORE_SWAPS = "swaps its resident experts no more"
# Every position of such a prompt chooses the same experts.
ONE_TOKEN, ANOTHER_TOKEN = ([token] * 40 for token in tiny_models.prompt(2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))


def residents(command):
    """Of each attention rank: how many experts are resident, and how many could be."""
    return [tuple(map(int, pair)) for pair in re.findall(r"keeps (\d+) of (\d+) experts", command.log)]


def scores(server, prompt):
    return [token.logprob for token in complete(server, prompt, 1)[1:]]


def metrics_after(server, routes):
    """Once the ranks have reported so many routes, and the end of the request."""

    def has_all():
        metrics = Metrics(server)
        return (metrics("expert_routes_total"), metrics("num_requests_running")) == (routes, 0) and metrics

    return wait_until(has_all, "the counts")


def traffic(server, prompt):
    """What one request adds to the routes that residents served, and to the bytes that came back."""
    before = Metrics(server)
    routes = before("expert_routes_total") + len(prompt) * LAYERS * TOP_K
    scores(server, prompt)
    after = metrics_after(server, routes)
    names = ("resident_expert_routes_total", "exchange_received_bytes_total")
    return tuple(after(name, role="attention") - before(name, role="attention") for name in names)


@pytest.mark.slow
def test_the_more_are_resident_the_less_travels_and_the_tokens_stay(stand_in_dir, folder):
    prompt = tiny_models.prompt(30)
    counts, served, received = [], [], []
    for flags in [("--gpu-expert-memory", 0), A_QUARTER, ()]:
        with Server(stand_in_dir, folder, *EXACT, *flags) as server:
            routes, byte_count = traffic(server, prompt)
            counts.append(residents(server))
            served.append(routes)
            received.append(byte_count)
            assert_matches_transformers(server, "qwen3_moe")
    assert counts == [[], [(8, LAYERS * EXPERTS)], [(LAYERS * EXPERTS, LAYERS * EXPERTS)]]
    assert 0 == served[0] < served[1] < served[2] == len(prompt) * LAYERS * TOP_K
    assert received[0] > received[1] > received[2] == 0


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("qwen3_moe", "--window-size 24KiB --ffn-ranks 2"),
        ("qwen3_moe_dense_layers", "--transport tls"),
        slow("deepseek_v4", "--tensor-parallel-size 2 --stages 2 --max-num-batched-tokens 50"),
        ("deepseek_v2", "--shared-experts ffn --ffn-ranks 2"),
    ],
)
def test_layouts_match_transformers_with_some_resident(stand_in_dir, tmp_path, model, flags):
    folder = (tiny_deepseek if "deepseek" in model else tiny_models).build(model, tmp_path)
    with Server(stand_in_dir, folder, *EXACT, "--gpu-expert-memory", "300KiB", *flags.split()) as server:
        assert residents(server)
        assert all(0 < kept < experts for kept, experts in residents(server))
        assert_matches_transformers(server, model)
        assert NO_MORE_SWAPS not in server.log


def test_quantised_experts_and_rows_stay_close_to_transformers(stand_in_dir, tmp_path):
    folder = tiny_models.build("qwen3_moe", tmp_path, storage="BF16")
    flags = ("--kv-cache-memory", "16MiB", "--quantization", "int8", "--gpu-expert-memory", "300KiB")
    with Server(stand_in_dir, folder, *CPU_EXPERTS, *flags) as server:
        assert 0 < residents(server)[0][0] < LAYERS * EXPERTS
        assert_close_to_transformers(server, "qwen3_moe", "int8")


@pytest.mark.parametrize("shards", [slow(1), 2])
def test_hot_experts_move_in_and_give_way_to_hotter_ones(stand_in_dir, folder, shards):
    with Server(stand_in_dir, folder, *EXACT, *A_QUARTER, "--tensor-parallel-size", shards) as server:
        for prompt in (ONE_TOKEN, ANOTHER_TOKEN):
            routes = len(prompt) * LAYERS * TOP_K
            assert traffic(server, prompt)[0] < routes
            wait_until(lambda: traffic(server, prompt)[0] == routes, "swaps")  # noqa: B023
        assert_matches_transformers(server, "qwen3_moe")


def test_layers_that_route_by_token_id_are_not_counted(stand_in_dir, tmp_path):
    with Server(stand_in_dir, tiny_deepseek.build("deepseek_v4", tmp_path), *EXACT) as server:
        scores(server, ONE_TOKEN)
        counted = len(ONE_TOKEN) * 2 * 3  # two of its four layers, with three routes for a token
        assert metrics_after(server, counted)("resident_expert_routes_total") == counted


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_lost_ffn_rank_costs_no_request(stand_in_dir, folder, replicas):
    flags = (*EXACT, *A_QUARTER, "--ffn-ranks", 2, "--expert-replicas", replicas)
    with Server(stand_in_dir, folder, *flags) as server:
        os.kill(rank_pids(server)["ffn rank 1"], signal.SIGKILL)
        assert_matches_transformers(server, "qwen3_moe")
        assert Metrics(server)("lost_ranks_total") == 1


def spoil_later_experts(weights):
    """Not those that are resident at the start, nor the bytes that a joining host is sampled by."""
    for name, values in weights.items():
        if (match := re.search(r"experts\.(\d+)\.", name)) and int(match[1]) >= EXPERTS // 4:
            values[2:10] *= -8


@pytest.mark.parametrize("fate", ["overwritten", "cut short", "deleted"])
def test_a_checkpoint_that_changes_ends_the_swaps(stand_in_dir, tmp_path, fate):
    shard = tiny_models.build("qwen3_moe", tmp_path / "model") / "model.safetensors"
    other = tiny_models.build("qwen3_moe", tmp_path / "other", edit=spoil_later_experts) / shard.name
    with Server(stand_in_dir, shard.parent, *EXACT, *A_QUARTER) as server:
        if fate == "deleted":
            shard.unlink()
        else:
            shard.write_bytes(other.read_bytes() if fate == "overwritten" else b"")
        expected = scores(server, ONE_TOKEN)
        server.await_log(NO_MORE_SWAPS)
        assert str(shard) in server.log
        assert scores(server, ONE_TOKEN) == pytest.approx(expected, abs=TOLERANCE)
        assert_matches_transformers(server, "qwen3_moe")


def start_with_attention_on(site, copy):
    server = site.front_end(*EXACT, *A_QUARTER, "--local-ranks", 0, env={"CUDA_VISIBLE_DEVICES": ""})
    attention, ffn = site.member(*HEADLESS, folder=copy), site.member(*FFN)
    return server.await_ready(), attention, ffn


def test_another_hosts_experts_move_in(stand_in_dir, folder, tmp_path):
    with Site(stand_in_dir, folder) as site:
        server, attention, ffn = start_with_attention_on(site, tiny_models.build("qwen3_moe", tmp_path))
        assert residents(attention) == [(8, LAYERS * EXPERTS)]
        wait_until(lambda: traffic(server, ONE_TOKEN)[1] == 0, "swaps")
        assert_matches_transformers(server, "qwen3_moe")
        stop(server, attention, ffn)


def test_an_expert_that_differs_from_the_clusters_never_moves_in(stand_in_dir, folder, tmp_path):
    with Site(stand_in_dir, folder) as site:
        copy = tiny_models.build("qwen3_moe", tmp_path, edit=spoil_later_experts)
        server, attention, ffn = start_with_attention_on(site, copy)
        scores(server, ONE_TOKEN)
        attention.await_log(NO_MORE_SWAPS)
        assert "differs from what the cluster started with" in attention.log
        assert_matches_transformers(server, "qwen3_moe")
        stop(server, attention, ffn)


def test_a_host_without_the_experts_shard_keeps_none(stand_in_dir, folder, tmp_path):
    copy = tiny_models.build("qwen3_moe", tmp_path)
    weights = tiny_models.weights(tiny_models.CONFIGS["qwen3_moe"])
    (copy / "model.safetensors").unlink()
    shards = {name: "experts.safetensors" if ".experts." in name else "rest.safetensors" for name in weights}
    rest = {name: values for name, values in weights.items() if ".experts." not in name}
    tiny_models.write_safetensors(copy / "rest.safetensors", rest)
    tiny_models.write_json(copy / "model.safetensors.index.json", {"weight_map": shards})
    with Site(stand_in_dir, folder) as site:
        server, attention, ffn = start_with_attention_on(site, copy)
        assert "keeps no experts on its GPU" in attention.log
        assert_matches_transformers(server, "qwen3_moe")
        stop(server, attention, ffn)


@pytest.mark.parametrize("model", ["qwen3_moe", slow("deepseek_v4")])
def test_the_default_cache_gives_way_but_keeps_its_context(stand_in_dir, tmp_path, model):
    folder = (tiny_deepseek if "deepseek" in model else tiny_models).build(model, tmp_path)
    experts = "n_routed_experts" if "deepseek" in model else "num_experts"
    tiny_models.update_json(folder / "config.json", {experts: 1000, "max_position_embeddings": 16384})
    flags = (*CPU_EXPERTS, "--load-format", "dummy", "--max-num-batched-tokens", 16, "--max-num-seqs", 4)

    def start(*more):
        with Server(stand_in_dir, folder, *flags, *more, env={"STAND_IN_GPU_MIB": str(1024 + 80)}) as server:
            found = re.search(r"context of (\d+) tokens, and a KV cache of up to ([\d.]+) MiB", server.log)
            return int(found[1]), float(found[2]), residents(server)

    context_alone, cache_alone, _ = start("--gpu-expert-memory", 0)
    context, cache, ((kept, all_experts),) = start()
    assert context == context_alone == 16384
    assert cache < cache_alone
    assert 0 < kept < all_experts


@pytest.mark.parametrize(
    ("command", "flags", "words"),
    [
        ("serve", (), "needs attention on a GPU and FFN ranks on CPUs"),
        ("plan", (), "needs attention on a GPU and FFN ranks on CPUs"),
        ("serve", ("--device", "cuda"), "needs attention on a GPU and FFN ranks on CPUs"),
        ("serve", (*CPU_EXPERTS, "--ffn-ranks", 0), "needs attention on a GPU and FFN ranks on CPUs"),
        ("serve", CPU_EXPERTS, "--gpu-expert-memory is 7.0 GiB, and the weights and a step leave 6.5 GiB"),
    ],
)
def test_a_size_that_cannot_be_had_is_refused(stand_in_dir, folder, command, flags, words):
    arguments = (command, folder, *flags, "--gpu-expert-memory", "7GiB")
    with Command(stand_in_dir, *arguments, env={"CUDA_VISIBLE_DEVICES": "0"}) as refused:
        refused.await_refusal()
        assert words in error_of(refused)
