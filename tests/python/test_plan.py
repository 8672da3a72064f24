"""`cleave plan`, against hand counts, against what really runs, and against random routing."""

import json
import shlex

import numpy as np
import pytest
import tiny
import tiny_deepseek
from mock_hub import MockHub
from serving import Command

GIB = 2**30
LAYERS, HIDDEN, HEADS, KV_HEADS, HEAD_DIM, EXPERTS, TOP_K, WIDTH, VOCAB = (
    48,
    2048,
    32,
    4,
    128,
    128,
    8,
    768,
    151936,
)
# The shape of Qwen3-30B-A3B, which has 30.5 billion parameters.
CONFIG = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "torch_dtype": "bfloat16",
    "max_position_embeddings": 40960,
    "num_hidden_layers": LAYERS,
    "hidden_size": HIDDEN,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD_DIM,
    "num_experts": EXPERTS,
    "num_experts_per_tok": TOP_K,
    "moe_intermediate_size": WIDTH,
    "vocab_size": VOCAB,
}
EXPERT_PARAMETERS = 3 * HIDDEN * WIDTH
ATTENTION_PARAMETERS = 2 * HIDDEN * (HEADS + KV_HEADS) * HEAD_DIM + HIDDEN * EXPERTS
FREE_LINK = ("--link-bandwidth", "1000TB", "--link-latency", 0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("config only")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


@pytest.fixture
def run(build_dir):
    def run(*arguments, status=0, env=None):
        with Command(build_dir, *arguments, env=env) as command:
            assert command.wait() == status, command.log
            return command.log if status else command.output

    return run


@pytest.fixture
def plan(run, model):
    return lambda *flags, folder=model: json.loads(run("plan", folder, "--json", *flags))


def rate(report, name):
    return next(case for case in report["rates"] if case["name"] == name)


def ranks(report, role, key):
    return [rank[key] for rank in report["ranks"] if rank["role"] == role]


def random_routes(ffn_ranks):
    """[tokens, ranks]: how many of each token's experts each rank has."""
    chosen = np.random.default_rng(0).random((20000, EXPERTS)).argsort(axis=1)[:, :TOP_K]
    return (chosen[..., None] * ffn_ranks // EXPERTS == np.arange(ffn_ranks)).sum(axis=1)


def test_weights_are_the_published_parameters(plan):
    report = plan("--ffn-ranks", 4)
    assert report["weight_bytes"] == pytest.approx(2 * 30.5e9, rel=0.01)
    quarter = 2 * LAYERS * EXPERTS * EXPERT_PARAMETERS / 4
    assert ranks(report, "ffn", "weight_bytes") == [pytest.approx(quarter, rel=0.01)] * 4


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("deepseek_v4_flash", "--ffn-ranks 3 --data-parallel-size 2 --shared-experts ffn"),
        ("deepseek_v3_fp8", "--ffn-ranks 0"),
        ("qwen4_exp", "--ffn-ranks 2"),
        ("qwen3_moe", "--ffn-ranks 2 --quantization int8"),
    ],
)
def test_weights_and_cache_are_those_of_a_real_checkpoint(run, plan, tmp_path, name, flags):
    folder = tiny.build(name, tmp_path)
    workload = ("--prefill", 199, "--decode", 0, "--repeats", 1)
    real = json.loads(run("bench", "model", folder, "--json", *workload, *flags.split()))
    report = plan("--context", 200, "--concurrency", 1, *flags.split(), folder=folder)
    assert report["weight_bytes"] == pytest.approx(real["weight_bytes"], rel=0.02)
    assert report["ranks"][0]["cache_bytes"] == real["kv_cache_bytes"]


@pytest.mark.parametrize(("shards", "kv_heads"), [(1, 4), (2, 2), (8, 1)])
def test_shards_split_the_cache_down_to_one_head(plan, shards, kv_heads):
    report = plan("--tensor-parallel-size", shards, "--data-parallel-size", 2, "--context", 640)
    per_token = LAYERS * 2 * kv_heads * HEAD_DIM * 2
    assert report["cache_bytes_per_token"] == per_token
    assert ranks(report, "attention", "cache_bytes") == [8 * 640 * per_token] * 2 * shards


def test_only_the_first_shard_has_the_head(plan):
    first, second = ranks(plan("--tensor-parallel-size", 2), "attention", "weight_bytes")
    assert first - second == pytest.approx(2 * VOCAB * HIDDEN, rel=0.01)


def test_the_cache_holds_the_longest_sequence_or_what_it_is_given(plan):
    report = plan("--max-model-len", 32768)
    assert report["cache_bytes"] == 32768 * report["cache_bytes_per_token"]
    assert plan("--kv-cache-memory", "3G")["cache_bytes"] == 3 * GIB


@pytest.mark.parametrize("ffn_ranks", [1, 4, 16])
@pytest.mark.parametrize(("wire", "row_bytes"), [("none", 2 * HIDDEN), ("int8", HIDDEN + 4)])
def test_wire_bytes_are_those_of_random_routes(plan, ffn_ranks, wire, row_bytes):
    report = plan("--ffn-ranks", ffn_ranks, "--wire-quant", wire)
    rows = (random_routes(ffn_ranks) > 0).sum(axis=1).mean()
    assert report["dispatch_bytes_per_token"] == pytest.approx(
        LAYERS * (rows * row_bytes + 4 * TOP_K), rel=0.01
    )
    assert report["combine_bytes_per_token"] == pytest.approx(LAYERS * TOP_K * 2 * HIDDEN)


@pytest.mark.parametrize("ffn_ranks", [1, 2, 8])
def test_one_sequence_waits_for_attention_and_the_unluckiest_rank(plan, ffn_ranks):
    report = plan("--ffn-ranks", ffn_ranks, "--context", 1000, "--memory-bandwidth", "50GB", *FREE_LINK)
    experts = random_routes(ffn_ranks).max(axis=1).mean()
    cache = 1000 * 2 * KV_HEADS * HEAD_DIM
    values = LAYERS * (ATTENTION_PARAMETERS + cache + experts * EXPERT_PARAMETERS) + VOCAB * HIDDEN
    assert rate(report, "decode 1")["tokens_per_second"] == pytest.approx(50e9 / (2 * values), rel=0.03)


def test_colocated_prefill_is_its_arithmetic(plan):
    report = plan("--ffn-ranks", 0, "--context", 2048, "--tflops", 1)
    scores = 1024 * 2 * HEADS * HEAD_DIM
    operations = 2 * LAYERS * (ATTENTION_PARAMETERS + scores + TOP_K * EXPERT_PARAMETERS)
    assert rate(report, "prefill")["tokens_per_second"] == pytest.approx(1e12 / operations, rel=0.01)


def test_a_slow_link_bounds_prefill_and_no_machine_helps(plan):
    report = plan("--ffn-ranks", 2, "--link-bandwidth", "100Mbit/s")
    assert rate(report, "prefill")["bottleneck"] == "link bandwidth"
    assert rate(report, "prefill")["tokens_per_second"] == pytest.approx(
        12.5e6 / report["combine_bytes_per_token"]
    )
    assert not report["another_machine_helps"]


@pytest.mark.parametrize(
    ("flags", "case", "bottleneck", "helps"),
    [
        ("--ffn-ranks 1", "decode 8", "the experts' memory bandwidth", True),
        ("--ffn-ranks 1 --link-bandwidth 100Gbit", "prefill", "the experts' arithmetic", True),
        ("--ffn-ranks 16 --link-bandwidth 100Gbit", "prefill", "attention's arithmetic", False),
        ("--ffn-ranks 16", "decode 1", "attention's memory bandwidth", False),
        ("--ffn-ranks 16 --link-latency 20000", "decode 1", "link latency", False),
    ],
)
def test_the_bottleneck_is_named(run, plan, model, flags, case, bottleneck, helps):
    report = plan(*flags.split())
    assert rate(report, case)["bottleneck"] == bottleneck
    assert report["another_machine_helps"] == helps
    text = run("plan", model, *flags.split())
    assert bottleneck in text
    assert ("would not help" in text) != helps


def test_only_small_machines_get_a_limit(plan, model):
    report = plan("--machines", "64G,8G,32G", "--hf-overrides", '{"rms_norm_eps": 1e-5}')
    assert report["fits"]
    large, small, middling = ranks(report, "ffn", "weight_bytes")
    assert large == pytest.approx(middling, rel=0.01)
    assert 7 * GIB < small < 8 * GIB
    assert all(machine["needed_bytes"] < machine["memory_bytes"] for machine in report["machines"])

    commands = [shlex.split(line) for machine in report["machines"] for line in machine["commands"]]
    assert [words[2] for words in commands] == [str(model)] * 4
    assert ["--expert-memory" in words for words in commands] == [False, False, True, False]
    assert '--hf-overrides={"rms_norm_eps": 1e-5}' in commands[0]


def test_a_shortage_is_what_another_machine_must_add(run, plan, model):
    report = plan("--machines", "24G,24G")
    assert (report["fits"], report["another_machine_helps"]) == (False, True)
    assert "at least 1 more machine" in run("plan", model, "--machines", "24G,24G")
    missing = report["missing_bytes"]
    assert not plan("--machines", f"24G,24G,{missing}")["fits"]
    assert plan("--machines", f"24G,24G,{missing * 11 // 10}")["fits"]


def test_no_machine_helps_when_attention_does_not_fit(run, plan, model):
    report = plan("--machines", "2G,1T")
    assert (report["fits"], report["another_machine_helps"]) == (False, False)
    assert "machine 1 is" in run("plan", model, "--machines", "2G,1T")


def test_only_the_config_is_fetched(run, tmp_path):
    hub = MockHub()
    try:
        files = {
            "config.json": json.dumps(CONFIG).encode(),
            "tokenizer.json": b"{}",
            "model.safetensors": b"x",
        }
        hub.push("acme/large", files)
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        assert "It fits." in run("plan", "acme/large", "--machines", "128G", env=env)
    finally:
        hub.close()
    assert [path.name for path in tmp_path.glob("*/snapshots/*/*")] == ["config.json"]
    assert not [
        request for request in hub.requests if "tokenizer" in request.path or "model.s" in request.path
    ]


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--machines 64G,,64G", 2, "is not a size"),
        ("--machines 64G --ffn-ranks 2", 2, "excludes"),
        ("--link-bandwidth fast", 2, "--link-bandwidth"),
        ("--kv-cache-memory 1M", 1, "one sequence needs"),
        ("--tflops 0", 2, "--tflops"),
        ("--tensor-parallel-size 3", 1, "1, 2, 4, 8, 16, 32"),
        ("--max-model-len 50000", 1, "40960 positions"),
        ("--ffn-ranks 2 --expert-memory 1G", 1, "--expert-memory"),
    ],
)
def test_refusals(run, model, flags, status, cause):
    assert cause in run("plan", model, *flags.split(), status=status)


def test_modelslim_is_planned_as_int8_and_served_as_stored(run, tmp_path):
    folder = tiny_deepseek.build("deepseek_v4_modelslim", tmp_path)
    plain = run("plan", folder, "--machines", "8G,8G")
    assert "cleave serve" in plain
    assert "--quantization" not in plain
    assert run("plan", folder, "--machines", "8G,8G", "--quantization", "int8") == plain
