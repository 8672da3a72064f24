"""afd-plugin's config and vLLM's flags. `plan` reads them as `serve` does, and shows the layout at once."""

import json

import pytest
import tiny_deepseek
from launching import Api, assert_all_end, free_ports, wait_until_serving
from serving import Command, Server

CAM = {"connector": "CAMAsyncAFDConnector", "async": True, "compute_gate_on_attention": True}
GPU = CAM | {"connector": "GpuAsyncAFDConnector"}
CAM_P2P = {"connector": "CAMP2pAFDConnector"}
EIGHT_AND_EIGHT = {"num_attention_ranks": 8, "num_ffn_ranks": 8}


def extra(afd=CAM, **keys):
    return afd | {"connector_extra_config": keys}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_deepseek.build("deepseek_v4_modelslim", tmp_path_factory.mktemp("model"))


@pytest.fixture
def plan(build_dir, model):
    def plan(afd, flags="", status=0):
        config = () if afd is None else ("--additional-config", json.dumps({"afd": afd}))
        with Command(build_dir, "plan", model, "--json", *config, *flags.split()) as command:
            assert command.wait() == status, command.log
            return command.errors[0] if status else json.loads(command.output)

    return plan


@pytest.mark.parametrize(
    ("afd", "flags", "layout"),
    [
        ({}, "", (1, 1, 1)),
        ({}, "--data-parallel-size 3 --ffn-ranks 2", (3, 1, 2)),
        (extra(attn_ranks_per_dp=2) | EIGHT_AND_EIGHT, "", (4, 2, 8)),
        (extra(attn_ranks_per_dp=2), "--data-parallel-size 3", (3, 2, 1)),
        (GPU | EIGHT_AND_EIGHT, "--tensor-parallel-size 2", (4, 2, 8)),
        (GPU | {"num_attention_ranks": " 2 ", "num_ffn_ranks": "3"}, "--ffn-ranks 3", (2, 1, 3)),
        (extra(attn_ranks_per_dp=2) | EIGHT_AND_EIGHT | {"role": "ffn"}, "--data-parallel-size 8", (4, 2, 8)),
        ({"afd_role": "ffn"}, "--data-parallel-size 3 --tensor-parallel-size 2", (1, 1, 6)),
        ({"afd_connector": "P2pNcclAFDConnector", "num_attention_ranks": 2}, "", (2, 1, 1)),
        (
            extra(CAM_P2P, core_num=8, ffn_core_num=None, quant_mode=0, compute_gate_on_attention="no"),
            "",
            (1, 1, 1),
        ),
        (extra({"connector": "DeepEPM2NAFDConnector"}, num_sms=8) | EIGHT_AND_EIGHT, "", (8, 1, 8)),
        (extra(GPU, ring_depth=2, recv_poll_timeout_ms=50, attn_ranks_per_dp="2"), "", (1, 2, 1)),
        (
            extra(attn_ranks_per_dp=2) | {"num_attention_ranks": 6},
            "--data-parallel-size 3 --tensor-parallel-size 1 --prefill-context-parallel-size 2",
            (3, 2, 1),
        ),
    ],
)
def test_layouts(plan, afd, flags, layout):
    report = plan(afd, flags)
    assert (report["data_parallel_size"], report["tensor_parallel_size"], report["ffn_ranks"]) == layout


@pytest.mark.parametrize(
    ("keys", "flags"),
    [
        ({"dynamicQuant": 1}, "--wire-quant int8"),
        ({"hccl_buffer_size": "1"}, "--window-size 1M"),
        ({"async_moe_ubatching": False}, "--stages 1"),
        ({"async_moe_ubatching": True, "async_moe_num_ubatches": 2}, "--stages 2 --stage-split request"),
        (
            {"async_moe_ubatching": True, "async_moe_split": " Token", "attn_ranks_per_dp": 2},
            "--stages 2 --tensor-parallel-size 2",
        ),
    ],
)
def test_a_key_does_what_its_flag_does(plan, keys, flags):
    assert plan(extra(**keys)) == plan(None, flags) == plan(extra(**keys), flags) != plan(None)


@pytest.mark.parametrize(
    ("stages", "spellings"), [(2, [1, "1", " TRUE ", "Yes", "on"]), (1, [0, "0", "False", "no", "OFF"])]
)
def test_spellings_of_booleans(plan, stages, spellings):
    for spelling in spellings:
        plan(extra(async_moe_ubatching=spelling), f"--stages {stages}")


@pytest.mark.parametrize(
    ("afd", "flags", "cause"),
    [
        ([], "", "must be an object"),
        ({"enabled": True}, "", "unknown key enabled"),
        ({"role": "both"}, "", "attention or ffn"),
        ({"connector": "pigeon"}, "", "CAMAsyncAFDConnector"),
        *[
            ({key: value, f"afd_{key}": value}, "", f"alias afd_{key}")
            for key, value in {
                "role": "ffn",
                "connector": "P2pNcclAFDConnector",
                "host": "a",
                "port": 1,
            }.items()
        ],
        (CAM | {"async_dp": True}, "", "alias async"),
        ({"host": " "}, "", "afd.host"),
        *[({"port": port}, "", "afd.port") for port in (0, 65536, 80.0, True, "80x", 2**64)],
        ({"num_ffn_ranks": 0}, "", "afd.num_ffn_ranks"),
        (GPU | {"num_ffn_ranks": 257}, "", "at most 256"),
        ({"afd_process_group_timeout_s": -1}, "", "afd_process_group_timeout_s"),
        *[({"async": value}, "", "true or false") for value in (2, 1.0, "maybe")],
        ({"async": True}, "", "(or async) to be false"),
        (CAM | {"async": False}, "", "(or async) to be true"),
        (GPU | {"compute_gate_on_attention": False}, "", "compute_gate_on_attention to be true"),
        (CAM_P2P | {"compute_gate_on_attention": True}, "", "compute_gate_on_attention to be false"),
        (extra(CAM_P2P, compute_gate_on_attention=True), "", "compute_gate_on_attention to be false"),
        (extra(CAM_P2P, quant_mode=1), "", "quant_mode"),
        ({"num_attention_ranks": 1, "num_ffn_ranks": 2}, "", "at least"),
        (CAM | {"connector_extra_config": "x"}, "", "must be an object"),
        (extra({}, dynamicQuant=1), "", "P2pNcclAFDConnector takes none"),
        (extra(GPU, dynamicQuant=1), "", "unknown key dynamicQuant"),
        (extra(ring_depth=2), "", "unknown key ring_depth"),
        (extra(dynamicQuant=2), "", "dynamicQuant"),
        (extra(async_moe_num_ubatches=3), "", "must be 2"),
        (extra(async_moe_split="layer"), "", "request or token"),
        (extra(async_moe_ubatching=True, async_moe_split="token"), "", "attn_ranks_per_dp above 1"),
        (extra(hccl_buffer_size=0), "", "hccl_buffer_size"),
        (extra(attn_ranks_per_dp=2) | {"num_attention_ranks": 3}, "", "no multiple"),
        # Conflicts.
        ({"role": "ffn"}, "--role attention", "--role"),
        ({"role": "ffn"}, "--worker-cls afd_plugin.v1.worker.AFDAttentionWorker", "--worker-cls"),
        ({}, "--worker-cls afd_plugin.v1.worker.npu.AFDNPUFFNWorker", "--worker-cls"),
        ({"afd_host": "127.0.0.1"}, "--afd-host 127.0.0.2", "--afd-host"),
        ({"afd_port": 1}, "--afd-port 2", "--afd-port"),
        ({"afd_process_group_timeout_s": 5}, "--startup-timeout 6", "--startup-timeout"),
        (EIGHT_AND_EIGHT, "--ffn-ranks 4", "--ffn-ranks"),
        (EIGHT_AND_EIGHT, "--data-parallel-size 4", "--data-parallel-size"),
        (EIGHT_AND_EIGHT | {"role": "ffn"}, "--data-parallel-size 4", "--local-ranks"),
        (extra(attn_ranks_per_dp=2), "--tensor-parallel-size 1", "--tensor-parallel-size"),
        (extra(dynamicQuant=0), "--wire-quant int8", "--wire-quant"),
        (extra(hccl_buffer_size=4096), "--window-size 1G", "--window-size"),
        (extra(async_moe_ubatching=True), "--stages 3", "--stages"),
        (extra(async_moe_split="request"), "--stage-split token", "--stage-split"),
        (EIGHT_AND_EIGHT, "--data-parallel-size-local 2 --local-ranks 4", "--local-ranks"),
        (None, "--data-parallel-size 2 --data-parallel-size-local 1", "--role attention"),
        ({}, "--pipeline-parallel-size 2", "--pipeline-parallel-size"),
    ],
)
def test_refusals(plan, afd, flags, cause):
    assert cause in plan(afd, flags, status=2)


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("MODEL --served-model-name a b a", ["a", "b"]),
        ("--served-model-name a MODEL", ["a"]),
        ("--served-model-name x y --served-model-name a b MODEL", ["a", "b"]),
    ],
)
def test_every_served_name_is_listed(build_dir, model, words, names):
    (port,) = free_ports(1)
    words = [model if word == "MODEL" else word for word in words.split()]
    with Command(build_dir, "serve", "--port", port, *words, env={"HF_HUB_OFFLINE": "1"}) as server:
        wait_until_serving(server)
        assert [each["id"] for each in Api(port).ask("/v1/models")["data"]] == names


def test_keys_beside_afd_turn_nothing_on(build_dir, model):
    with Server(build_dir, model, "--additional-config", '{"enable_force_load_balance": false}') as server:
        assert "no effect here: enable_force_load_balance\n" in server.log


def npu_command(role, afd_port):
    keys = {
        "dynamicQuant": 1,
        "attn_ranks_per_dp": 2,
        "async_moe_ubatching": True,
        "async_moe_num_ubatches": 2,
        "async_moe_split": "token",
        "hccl_buffer_size": 4096,
    }
    afd = extra(**keys) | EIGHT_AND_EIGHT | {"role": role, "host": "127.0.0.1", "port": afd_port}
    worker, replicas, shards = ("Attention", 4, 2) if role == "attention" else ("FFN", 8, 1)
    flags = f"""--worker-cls afd_plugin.v1.worker.npu.AFDNPU{worker}Worker --enforce-eager
        --data-parallel-size {replicas} --tensor-parallel-size {shards} --enable-expert-parallel
        --served-model-name deepseek_v4_flash
        --quantization ascend --tokenizer-mode deepseek_v4 --block-size 128 --max-num-batched-tokens 65536
        --max-num-seqs 128 --gpu-memory-utilization 0.8 --model-loader-extra-config {{"num_threads":16}}
        --seed 1024 --trust-remote-code --no-enable-prefix-caching --enable-chunked-prefill"""
    return [
        *flags.split(),
        "--additional-config",
        json.dumps({"multistream_dsv4_dsa_overlap": False, "afd": afd}),
    ]


def gpu_command(role, afd_port):
    afd = GPU | {
        "role": role,
        "host": "127.0.0.1",
        "port": afd_port,
        "num_attention_ranks": 2,
        "num_ffn_ranks": 2,
    }
    flags = """--data-parallel-size 2 --tensor-parallel-size 1 --enable-expert-parallel --max-num-seqs 3
        --max-num-batched-tokens 2048 --tokenizer-mode deepseek_v4 --kv-cache-dtype fp8 --api-server-count 1
        --gpu-memory-utilization 0.9 --max-cudagraph-capture-size 3 --cudagraph-capture-sizes 1 2 3
        --compilation-config {"cudagraph_mode":"FULL_DECODE_ONLY"} --trust-remote-code"""
    return [*flags.split(), "--additional-config", json.dumps({"afd": afd})]


@pytest.mark.parametrize(("command", "ranks", "wire"), [(npu_command, 8, "int8"), (gpu_command, 2, "none")])
def test_the_command_lines_of_its_recipes_give_the_colocated_bits(build_dir, model, command, ranks, wire):
    with Server(build_dir, model, "--ffn-ranks", 0, "--wire-quant", wire) as server:
        expected = Api(server.port).probe()
    afd_port, port = free_ports(2)

    def start(role):
        api = ("--host", "127.0.0.1", "--port", port, "--max-model-len", 2048)
        return Command(build_dir, "serve", model, *api, *command(role, afd_port))

    with start("ffn") as ffn, start("attention") as attention:
        wait_until_serving(attention, ffn)
        assert Api(port).count_ready_ranks() == {"attention": ranks, "ffn": ranks}
        assert Api(port).probe() == expected
        for role in (attention, ffn):
            [notice] = [line for line in role.log.splitlines() if "--trust-remote-code" in line]
            assert "no effect" in notice
            assert ("--port" in notice) == (role is ffn)
            assert "--max-num-seqs" not in notice
        attention.process.terminate()
        assert_all_end(attention, ffn)


DBO = "--enable-dbo --dbo-decode-token-threshold 2 --dbo-prefill-token-threshold 12"
V32_FLAGS = f"""{DBO} --ubatch-size 2 --async-scheduling --no-enable-chunked-prefill --quantization ascend
    --kv-transfer-config {{"kv_role":"kv_both"}} --max-num-batched-tokens 28 --max-num-seqs 28"""


def test_vllms_data_parallel_flags_spread_the_replicas_over_hosts(build_dir, model):
    """As in the V3.2 recipes: a first attention node, a headless one, and an FFN node."""
    afd_port, port = free_ports(2)
    nodes = "--data-parallel-size 3 --data-parallel-address 127.0.0.2 --data-parallel-rpc-port 13377"

    def start(role, flags):
        afd = CAM_P2P | {"role": role, "port": afd_port, "num_attention_ranks": 3, "num_ffn_ranks": 2}
        config = json.dumps({"afd": afd | ({"host": "127.0.0.2"} if role == "ffn" else {})})
        words = f"--port {port} {V32_FLAGS} {flags}".split()
        return Command(build_dir, "serve", model, *words, "--additional-config", config)

    with (
        start("attention", f"{nodes} --data-parallel-size-local 2 --data-parallel-start-rank 0") as first,
        start(
            "attention", f"{nodes} --data-parallel-size-local 1 --data-parallel-start-rank 2 --headless"
        ) as second,
        start("ffn", "--data-parallel-size 2") as ffn,
    ):
        wait_until_serving(first, second, ffn)
        assert Api(port).count_ready_ranks() == {"attention": 3, "ffn": 2}
        assert [len(each.live_pids()) - 1 for each in (first, second, ffn)] == [2, 1, 2]
        [notice] = [line for line in first.log.splitlines() if "no effect" in line]
        assert "--enable-dbo" in notice
        assert "--data-parallel-address" not in notice
        first.process.terminate()
        assert_all_end(first, second, ffn)
