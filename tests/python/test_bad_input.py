"""Bad input ends in one clear error, whichever rank meets it; odd but sound folders load."""

import codecs
import json
import re
import socket
import struct

import numpy as np
import pytest
import tiny_models
from machine import ISA_FLAGS, has_isa, is_sanitized
from scoring import complete
from serving import Command, Server
from tiny_models import update_json

INDEX = "model.safetensors.index.json"
SHARD = "model-00002-of-00003.safetensors"
ATTENTION_TENSOR = "model.layers.1.self_attn.k_proj.weight"
EXPERT_TENSOR = "model.layers.1.mlp.experts.15.down_proj.weight"
GIB = 2**30


@pytest.fixture
def folder(tmp_path):
    return tiny_models.build("qwen3_moe", tmp_path / "model", shards=3)


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def make_dangling(path):
    path.unlink()
    path.symlink_to("../../blobs/0123abcd")


def make_directory(path):
    path.unlink()
    path.mkdir()


LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'5e' * 32}\nsize 4096\n"
DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "halved": lambda path: rewrite(path, lambda data: data[: len(data) // 2]),
    "noise": lambda path: path.write_bytes(tiny_models.random_state("noise").bytes(4096)),
    "a-json-list": lambda path: path.write_text("[1, 2, 3]"),
    "lfs-pointer": lambda path: path.write_text(LFS_POINTER),
    "dangling-link": make_dangling,
    "directory": make_directory,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", ["config.json", INDEX, SHARD, "tokenizer.json"])
def test_a_damaged_file_is_named(refusal, folder, file, damage):
    DAMAGE[damage](folder / file)
    assert file in refusal(folder, "--ffn-ranks", 2)


def test_a_missing_folder_is_named(refusal, tmp_path):
    assert "MODEL" in refusal(tmp_path / "absent")


def test_a_shard_cut_by_one_byte_is_named_with_its_sizes(refusal, folder):
    size = (folder / SHARD).stat().st_size
    rewrite(folder / SHARD, lambda data: data[:-1])
    error = refusal(folder)
    assert all(str(fact) in error for fact in (SHARD, size, size - 1)), error


def test_an_lfs_pointer_is_called_one(refusal, folder):
    (folder / SHARD).write_text(LFS_POINTER)
    assert "LFS" in refusal(folder)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda data: struct.pack("<Q", 2**63) + data[8:], id="huge-header"),
        pytest.param(lambda data: data[:8] + b"?" + data[9:], id="header-not-json"),
        pytest.param(lambda data: data.replace(b'"F32"', b'"F16"', 1), id="size-disagrees-with-shape"),
    ],
)
def test_a_malformed_header_is_named(refusal, folder, change):
    rewrite(folder / SHARD, change)
    assert SHARD in refusal(folder)


@pytest.mark.parametrize("ffn_ranks", [0, 3])
@pytest.mark.parametrize("tensor", [ATTENTION_TENSOR, EXPERT_TENSOR, "lm_head.weight"])
def test_a_missing_tensor_is_named(refusal, tmp_path, tensor, ffn_ranks):
    folder = tiny_models.build("qwen3_moe", tmp_path, edit=lambda weights: weights.pop(tensor))
    assert tensor in refusal(folder, "--ffn-ranks", ffn_ranks)


@pytest.mark.parametrize("tensor", [ATTENTION_TENSOR, EXPERT_TENSOR])
def test_a_wrong_shape_is_named(refusal, tmp_path, tensor):
    def reshape(weights):
        weights[tensor] = weights[tensor].reshape(-1, 16)  # the same bytes, so only the shape can tell

    assert tensor in refusal(tiny_models.build("qwen3_moe", tmp_path, edit=reshape), "--ffn-ranks", 2)


def test_ranks_that_all_fail_give_one_error(refusal, folder):
    update_json(folder / "config.json", {"hidden_size": 64})
    assert ".weight" in refusal(folder, "--ffn-ranks", 3)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"architectures": ["MambaForCausalLM"], "model_type": "mamba"}, "(?i)mamba"),
        ({"hidden_act": "gelu"}, "hidden_act.*gelu|gelu.*hidden_act"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        ({"rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4}}, "longrope"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        (
            {"rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5}},
            "partial_rotary_factor",
        ),
        ({"quantization_config": {"quant_method": "awq", "bits": 3}}, "quantization_config"),
        ({"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ({"rope_scaling": {"rope_type": "linear"}}, "factor"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"num_hidden_layers": -1}, "num_hidden_layers"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"num_experts_per_tok": 17}, "num_experts_per_tok"),
        ({"decoder_sparse_step": 0}, "decoder_sparse_step"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_config_option_is_refused_by_name(refusal, folder, keys, cause):
    assert re.search(cause, refusal(folder, "--hf-overrides", json.dumps(keys)))
    update_json(folder / "config.json", keys)
    assert re.search(cause, refusal(folder))


@pytest.mark.parametrize("ffn_ranks", [0, 2])
@pytest.mark.parametrize(
    "keys",
    [
        {"moe_intermediate_size": 2**20, "num_experts": 1024, "hidden_size": 8192},
        {"vocab_size": 2**24, "hidden_size": 2**16},
    ],
    ids=["experts", "embeddings"],
)
def test_a_model_beyond_memory_is_refused(refusal, folder, keys, ffn_ranks):
    flags = ("--load-format", "dummy", "--hf-overrides", json.dumps(keys), "--ffn-ranks", ffn_ranks)
    assert "memory" in refusal(folder, *flags)


@pytest.mark.parametrize("ffn_ranks", [0, 1])
def test_a_model_beyond_the_address_space_limit_is_refused(refusal, build_dir, folder, ffn_ranks):
    if is_sanitized(build_dir):
        pytest.skip("a sanitizer reserves terabytes of address space")
    keys = {"hidden_size": 2048, "moe_intermediate_size": 8192}  # 1.6 billion weights
    flags = ("--load-format", "dummy", "--hf-overrides", json.dumps(keys), "--ffn-ranks", ffn_ranks)
    assert "memory" in refusal(folder, *flags, "--threads", 2, launcher=("prlimit", f"--as={GIB}"))


def test_a_context_beyond_the_cache_is_refused(refusal, folder):
    error = refusal(folder, "--max-model-len", 2048, "--kv-cache-memory", "256K")
    assert "--max-model-len" in error
    assert "--kv-cache-memory" in error


def test_a_busy_port_is_named(refusal, folder):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert str(port) in refusal(folder, port=port)


@pytest.mark.parametrize("isa", ["mmx", *(isa for isa in ISA_FLAGS if not has_isa(isa))])
def test_an_instruction_set_that_cannot_run_is_named(refusal, folder, isa):
    assert isa in refusal(folder, env={"CLEAVE_ISA": isa})


@pytest.mark.parametrize(
    "flags",
    [
        "--no-such-flag",
        "--port 65536",
        "--ffn-ranks -1",
        "--threads many",
        "--dtype float64",
        "--quantization int3",
        "--load-format pickle",
        "--kv-cache-memory 4parsecs",
        "--window-size -1",
        "--max-num-seqs 0",
        "--max-num-batched-tokens 0",
        "--rank-timeout -1",
        "--hf-overrides {",
    ],
)
def test_a_bad_flag_is_named_with_status_2(build_dir, folder, flags):
    flag, *values = flags.split()
    free_port = () if flag == "--port" else ("--port", 0)
    with Command(build_dir, "serve", folder, *free_port, flag, *values) as command:
        command.await_refusal()
        assert command.wait() == 2, command.log
        assert flag in command.log


@pytest.mark.parametrize("flags", ["--max-tokens 0", "--temperature -1", "--temperature nan"])
def test_a_bad_flag_of_a_reply_is_named_with_status_2(build_dir, folder, flags):
    flag, value = flags.split()
    with Command(build_dir, "chat", folder, flag, value) as command:
        assert command.wait() == 2, command.log
        assert f"{flag}: '{value}' is not a number from" in command.log


def as_hub_snapshot(folder):
    blobs, snapshot = folder.parent / "blobs", folder.parent / "snapshots" / "0123abcd"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    for number, file in enumerate(sorted(folder.iterdir())):
        file.rename(blobs / f"{number:040x}")
        (snapshot / file.name).symlink_to(f"../../blobs/{number:040x}")
    return snapshot


def behind_a_link(folder):
    link = folder.with_name("latest")
    link.symlink_to(as_hub_snapshot(folder))
    return f"{link}/"


def with_spaces_and_accents(folder):
    return folder.rename(folder.with_name("mes modèles (été) 模型"))


def with_stray_files(folder):
    tiny_models.write_safetensors(
        folder / "adapter_model.safetensors", {EXPERT_TENSOR: np.ones(3, np.float32)}
    )
    for name in (".DS_Store", f"._{SHARD}", "consolidated.safetensors", "pytorch_model.bin", "params.json"):
        (folder / name).write_bytes(b"\x00\x05\x16\x07")
    (folder / "original").mkdir()
    (folder / "README.md").symlink_to("nowhere")
    return folder


def with_bom_and_crlf(folder):
    for file in folder.glob("*.json"):
        rewrite(file, lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"))
    return folder


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize(
    "rearrange",
    [as_hub_snapshot, behind_a_link, with_spaces_and_accents, with_stray_files, with_bom_and_crlf],
)
def test_folders_load_as_users_hold_them(build_dir, tmp_path, rearrange, shards):
    def behaviour(folder):
        with Server(build_dir, folder) as server:
            chat = server.post("/tokenize", {"messages": [{"role": "user", "content": "Hello world"}]})
            return complete(server, chat["tokens"], 8)

    folder = tiny_models.build("qwen3_moe", tmp_path / "model", shards=shards)
    expected = behaviour(folder)
    assert behaviour(rearrange(folder)) == expected
