"""`cleave plan`, against hand counts, against what really runs, and against random routing."""

import contextlib
import json
import os
import random
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tiny
import tiny_deepseek
from launching import Api, Script, assert_all_end, free_ports, wait_until_serving
from mock_hub import MockHub
from serving import Command, Server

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
FREE_LINK = ("--link-bandwidth", "1000TB", "--link-latency", 0, "--link-overhead", 0)
V4_FLASH = Path(__file__).parents[2] / "bench/v4_flash"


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


def commands_of(report):
    """By machine, the words of its one command, if it has any."""
    assert all(len(machine["commands"]) <= 1 for machine in report["machines"])
    return [shlex.split(" ".join(machine["commands"])) for machine in report["machines"]]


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


def test_shards_divide_the_weights_by_their_shares(plan):
    [whole] = ranks(plan(), "attention", "weight_bytes")
    report = plan("--tensor-parallel-size", 2, "--tensor-parallel-shares", "3,1")
    routers = 2 * LAYERS * HIDDEN * EXPERTS
    expected = [routers + share * (whole - routers) for share in (3 / 4, 1 / 4)]
    assert ranks(report, "attention", "weight_bytes") == pytest.approx(expected, rel=0.01)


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


def test_one_sequence_waits_for_the_shard_with_most_heads_and_for_each_exchange(plan):
    def seconds(*flags):
        layout = ("--machines", "3x64G", "--tensor-parallel-size", 3, "--context", 1000)
        return 1 / rate(plan(*layout, *FREE_LINK, *flags), "decode 1")["tokens_per_second"]

    # One shard has two of the four KV heads. All repeat the router.
    of_heads = HIDDEN * (HEADS + 2 * KV_HEADS) * HEAD_DIM + 1000 * 2 * KV_HEADS * HEAD_DIM
    of_outputs = LAYERS * HIDDEN * HEADS * HEAD_DIM + VOCAB * HIDDEN
    experts = random_routes(3).max(axis=1).mean() * EXPERT_PARAMETERS
    free = seconds()
    assert free == pytest.approx(
        2 * (LAYERS * (of_heads / 2 + HIDDEN * EXPERTS + experts) + of_outputs / 3) / 100e9, rel=0.03
    )
    exchanges = 3 * LAYERS + 4
    assert seconds("--link-latency", 40) - free == pytest.approx(exchanges * 20e-6)
    assert seconds("--link-overhead", 5) - free == pytest.approx(exchanges * 3 * 5e-6)
    # Each shard sends its part to two others.
    sent = LAYERS * 2 * (4 * HEADS * HEAD_DIM / 2 + 4 * HIDDEN / 3 + 2 * HIDDEN * experts / EXPERT_PARAMETERS)
    logits = 4 * VOCAB * 2 / 3
    assert seconds("--link-bandwidth", "1GB") - free == pytest.approx((sent + logits) / 1e9, rel=0.03)


def test_colocated_prefill_is_its_arithmetic(plan):
    report = plan("--ffn-ranks", 0, "--context", 2048, "--tflops", 1, "--memory-bandwidth", "1000TB")
    scores = 1024 * 2 * HEADS * HEAD_DIM
    # The last layer runs only the last token.
    operations = 2 * (LAYERS - 1) * (ATTENTION_PARAMETERS + scores + TOP_K * EXPERT_PARAMETERS)
    assert rate(report, "prefill")["tokens_per_second"] == pytest.approx(1e12 / operations, rel=0.01)


def test_further_sequences_add_their_arithmetic(plan):
    flags = ("--ffn-ranks", 0, "--context", 1, "--concurrency", 5)
    slow, fast = (rate(plan(*flags, "--tflops", each), "decode 5")["tokens_per_second"] for each in (1, 2))
    repeated_routes = 5 * TOP_K - EXPERTS * (1 - (1 - TOP_K / EXPERTS) ** 5)
    parameters = (
        4 * (LAYERS * ATTENTION_PARAMETERS + VOCAB * HIDDEN) + LAYERS * repeated_routes * EXPERT_PARAMETERS
    )
    assert 5 / slow - 5 / fast == pytest.approx(parameters / 1e12, rel=0.01)


def test_a_slow_link_bounds_prefill_and_no_machine_helps(plan):
    report = plan("--ffn-ranks", 2, "--link-bandwidth", "100Mbit/s")
    assert rate(report, "prefill")["bottleneck"] == "link bandwidth"
    assert rate(report, "prefill")["tokens_per_second"] == pytest.approx(
        12.5e6 / report["combine_bytes_per_token"] * 2048 * LAYERS / (2048 * (LAYERS - 1) + 1)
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
    report = plan(
        "--machines",
        "64G,8G,32G",
        "--tensor-parallel-size",
        1,
        *FREE_LINK,
        "--hf-overrides",
        '{"rms_norm_eps": 1e-5}',
    )
    assert report["fits"]
    large, small, middling = ranks(report, "ffn", "weight_bytes")
    assert large == pytest.approx(middling, rel=0.01)
    assert 7 * GIB < small < 8 * GIB
    assert all(machine["needed_bytes"] < machine["memory_bytes"] for machine in report["machines"])

    first, *others = commands = commands_of(report)
    assert ["--expert-memory" in words for words in commands] == [False, True, False]
    assert first[2] == str(model)
    assert '--hf-overrides={"rms_norm_eps": 1e-5}' in first
    assert all("--persistent" in words and str(model) not in words for words in others)


def test_shares_follow_the_speeds_and_a_slow_machine_is_left_out(run, plan, model):
    flags = ("--machines", "64G:bandwidth=200GB,2x64G,64G:bandwidth=1GB", *FREE_LINK)
    report = plan(*flags)
    assert report["tensor_parallel_shares"] == [2, 1, 1]
    fast, *others = ranks(report, "ffn", "weight_bytes")
    assert others == pytest.approx([fast / 2] * 2, rel=0.01)
    assert list(map(bool, commands_of(report))) == [True, True, True, False]
    assert "Machine 4 is left out" in run("plan", model, *flags)


def test_the_link_decides_whether_attention_spans_machines(plan):
    assert plan("--machines", "4x64G", *FREE_LINK)["tensor_parallel_size"] == 4
    slow = plan("--machines", "4x128G", "--link-latency", 5000)
    assert (slow["tensor_parallel_size"], slow["ffn_ranks"], slow["another_machine_helps"]) == (1, 1, False)
    assert "--afd-host" not in commands_of(slow)[0]


def test_each_favour_shows_the_other_s_layout(run, plan, model):
    flags = ("--machines", "4x64G", "--concurrency", 64, "--link-latency", 20)
    one, many = plan(*flags), plan(*flags, "--favour", "many")
    assert (one["favours"], one["data_parallel_size"]) == ("one", 1)
    assert many["concurrency"] * many["data_parallel_size"] == 64
    for chosen, other, case in ((one, many, "decode 1"), (many, one, "decode 64")):
        best = rate(chosen, case)["tokens_per_second"]
        assert best > rate(other, case)["tokens_per_second"]
        assert rate(other["alternative"], case)["tokens_per_second"] == pytest.approx(best, rel=0.01)
    assert "favours one stream. --favour many would take" in run("plan", model, *flags)


@pytest.mark.parametrize("seed", range(6))
def test_the_search_beats_any_fixed_layout_and_stays_within_memory(plan, seed):
    draw = random.Random(seed)
    machines = [
        f"{draw.choice([1, 12, 24, 48, 96])}G:bandwidth={draw.choice([20, 100, 300])}GB"
        for _ in range(draw.randint(1, 5))
    ]
    machines.insert(draw.randint(0, len(machines)), "64G")
    flags = ("--machines", ",".join(machines), "--link-latency", draw.choice([10, 100, 1000]))
    shards = draw.randint(1, 4)
    searched, fixed = plan(*flags), plan(*flags, "--tensor-parallel-size", shards)
    assert fixed["tensor_parallel_size"] == shards
    best, other = (rate(each, "decode 1")["tokens_per_second"] for each in (searched, fixed))
    assert best > 0.98 * other
    for report in (searched, fixed):
        assert all(machine["needed_bytes"] < machine["memory_bytes"] for machine in report["machines"])
        experts = sum(ranks(report, "ffn", "weight_bytes"))
        assert experts == pytest.approx(2 * LAYERS * EXPERTS * EXPERT_PARAMETERS, rel=0.01)


def test_four_machines_nearly_double_a_stream_of_v4_flash(plan):
    one, four = (plan("--machines", machines, folder=V4_FLASH) for machines in ("256G", "4x64G"))
    assert rate(four, "decode 1")["tokens_per_second"] >= 1.8 * rate(one, "decode 1")["tokens_per_second"]


def test_the_drafter_is_counted_or_left_out(run, plan, tmp_path):
    folder = tiny.build("deepseek_v4_dspark", tmp_path)
    whole = plan("--machines", "1G", folder=folder)
    drafter = whole["drafter_weight_bytes"]
    assert drafter == plan(folder=folder)["drafter_weight_bytes"] > 0
    small = whole["machines"][0]["needed_bytes"] * 20 // 19 - drafter // 2
    assert "is left out, as it does not fit" in run("plan", folder, "--machines", small)
    assert "ngram" in plan("--machines", small, folder=folder)["machines"][0]["commands"][0]


def test_gpus_are_used_and_marked_as_unmeasured(run, plan, model):
    assert not plan("--machines", "64G")["gpu_figures_are_unmeasured"]
    report = plan("--machines", "16G:gpu=8G,64G")
    assert (report["device"], report["ffn_device"]) == ("cuda", "cpu")
    assert report["gpu_figures_are_unmeasured"]
    assert report["machines"][0]["gpus"]["unmeasured"]
    assert "--device cuda --ffn-device cpu" in report["machines"][0]["commands"][0]
    assert "unmeasured" in run("plan", model, "--machines", "16G:gpu=8G,64G")
    assert plan("--machines", "16G:gpu=2x48G")["ffn_device"] == "cuda"
    assert plan("--machines", "64G:gpu=2x48G", "--device", "cpu")["device"] == "cpu"
    assert plan("--machines", "64G:gpu=8G:gpu-bandwidth=10GB")["device"] == "cpu"


@pytest.mark.parametrize(
    ("machines", "flags", "attention", "ffn"),
    [
        ("1G:bandwidth=200GB,2x1G", "--tensor-parallel-size 3", 3, 3),
        ("1G:bandwidth=1GB,2x1G", "--data-parallel-size 2 --favour many", 2, 2),
    ],
)
def test_the_commands_give_the_colocated_bits(build_dir, plan, tmp_path, machines, flags, attention, ffn):
    folder = tiny_deepseek.build("deepseek_v4", tmp_path / "a model")
    with Server(build_dir, folder, "--ffn-ranks", 0) as server:
        expected = Api(server.port).probe()
    report = plan("--machines", machines, "--threads", 1, *FREE_LINK, *flags.split(), folder=folder)
    afd_port, port = free_ports(2)
    variables = {
        "PATH": f"{build_dir}:{os.environ['PATH']}",
        "FIRST": "127.0.0.1",
        "XDG_CACHE_HOME": tmp_path,
    }
    with contextlib.ExitStack() as stack:
        front_end, *hosts = (
            stack.enter_context(
                Script(
                    build_dir, "bash", "-c", f"exec {line} --port {port} --afd-port {afd_port}", **variables
                )
            )
            for machine in report["machines"]
            for line in machine["commands"]
        )
        wait_until_serving(front_end, *hosts)
        assert len(hosts) == 2
        assert Api(port).count_ready_ranks() == {"attention": attention, "ffn": ffn}
        assert Api(port).probe() == expected
        for command in (front_end, *hosts):
            assert command.process.poll() is None  # as the hosts outlast the front end
            command.process.terminate()
            assert_all_end(command)


def test_plan_takes_what_the_benchmarks_print(build_dir, run, plan, tmp_path):
    measured = json.loads(run("bench", "machine", tiny.build("qwen3_moe", tmp_path), "--json"))
    assert measured["version"] == 1
    with Command(build_dir, "bench", "link", "--listen", "127.0.0.1") as listener:
        endpoint = re.search(r"--connect (\S+)\n", listener.await_log("--connect").log)[1]
        stranger = {"CLEAVE_CLUSTER_TOKEN": "another secret"}
        assert "CLEAVE_CLUSTER_TOKEN" in run("bench", "link", "--connect", endpoint, status=1, env=stranger)
        link = run("bench", "link", "--connect", endpoint).split()
        assert listener.wait() == 0
    assert link[::2] == ["--link-bandwidth", "--link-latency", "--link-overhead"]

    tiny_model = ("--hf-overrides", '{"num_hidden_layers": 1, "vocab_size": 64, "num_experts": 8}')
    report = plan("--machines", measured["machine"], "--context", 1, *tiny_model, *link)
    assert report["machines"][0]["memory_bytes"] == pytest.approx(measured["memory_bytes"], abs=2**20)
    seconds = 2 * ATTENTION_PARAMETERS / measured["bytes_per_second"]
    seconds += 2 * TOP_K * EXPERT_PARAMETERS / measured["expert_bytes_per_second"]
    # The bound holds at any speed, also where arithmetic is slower than memory.
    assert 0 < rate(report, "decode 1")["tokens_per_second"] < 1.5 / seconds


def test_a_shortage_is_what_another_machine_must_add(run, plan, model):
    report = plan("--machines", "24G,24G")
    assert (report["fits"], report["another_machine_helps"]) == (False, True)
    assert "at least 1 more machine" in run("plan", model, "--machines", "24G,24G")
    missing = report["missing_bytes"]
    assert not plan("--machines", f"24G,24G,{missing}")["fits"]
    assert plan("--machines", f"24G,24G,{missing * 11 // 10}")["fits"]


def test_attention_goes_where_it_fits(run, plan, model):
    report = plan("--machines", "1G,1T")
    assert [rank["machine"] for rank in report["ranks"]] == [1, 1]
    flags = ("--machines", "2x64G", "--kv-cache-memory", "100G")
    report = plan(*flags)
    assert (report["fits"], report["another_machine_helps"]) == (False, False)
    assert "short before it holds any expert" in run("plan", model, *flags)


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
        ("--machines 64G:speed=2", 2, "'speed' is not one of"),
        ("--machines 64G:gpu-tflops=2", 2, "with a gpu"),
        ("--machines 64G:tflops=nan", 2, "not a number of TFLOPS"),
        ("--machines 64G:fast", 2, "not a figure"),
        ("--machines 0x64G", 2, "not from 1 to 256"),
        ("--machines 200x64G,200x64G", 2, "at most 256"),
        ("--machines 64G --device cuda", 1, "unless a machine has a GPU"),
        ("--machines 64G --expert-replicas 2", 1, "enough machines"),
        ("--tensor-parallel-size 33", 1, "only 32 heads"),
        ("--tensor-parallel-size 3 --tensor-parallel-shares 2,1", 1, "one for each rank"),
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
