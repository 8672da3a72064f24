"""The other forms of a Qwen3.5, GLM-5 or Kimi checkpoint give the same bits, or are refused by name."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import pytest
import tiny_hybrids
import tiny_tiktoken
from rank_processes import rank_pids
from scoring import complete
from serving import Server
from tiny_hybrid_weights import ngram_head_rows
from tiny_hybrids import MODELS
from tiny_models import Stored, prompt, update_json, write_json

NGRAMS = "model.layers.2.ple.ple_embedding."


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda name: tiny_hybrids.build(name, tmp_path_factory.mktemp(name)))


def answer(build_dir, folder, *flags):
    with Server(build_dir, folder, *flags) as server:
        assert "warning" not in server.log
        return complete(server, prompt(130), 4)


def edit_text_config(folder, keys):
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config).update(keys)
    write_json(folder / "config.json", config)


@pytest.mark.parametrize(
    "keys",
    [
        {"indexer_types": None},
        {"indexer_types": None, "index_topk_freq": 3, "index_topk_pattern": "FSFS"},
        {"indexer_types": None, "index_topk_pattern": ["full", "shared", "full", "shared"]},
    ],
    ids=["period", "letters", "list"],
)
def test_every_spelling_of_shared_indexers_gives_the_same_bits(build_dir, folder_of, tmp_path, keys):
    edit_text_config(tiny_hybrids.build("glm_moe_dsa", tmp_path), keys)
    assert answer(build_dir, tmp_path) == answer(build_dir, folder_of("glm_moe_dsa"))


def test_an_override_may_share_indexers_that_the_checkpoint_has(build_dir, folder_of, tmp_path):
    tiny_hybrids.build("glm_moe_dsa", tmp_path, overrides={"indexer_types": ["full"] * 4})
    keys = {"use_index_cache": True, "index_topk_freq": 2, "indexer_types": None}
    shared = answer(build_dir, tmp_path, "--hf-overrides", json.dumps(keys))
    assert answer(build_dir, tmp_path) != shared == answer(build_dir, folder_of("glm_moe_dsa"))


def test_a_language_model_saved_without_its_wrapper_gives_the_same_bits(
    build_dir, folder_of, tmp_path, monkeypatch
):
    expected = answer(build_dir, folder_of("qwen3_5_moe"))
    monkeypatch.delitem(tiny_hybrids.WRAPPERS, "qwen3_5_moe")
    tiny_hybrids.build("qwen3_5_moe", tmp_path, overrides={"architectures": ["Qwen3_5MoeForCausalLM"]})
    assert answer(build_dir, tmp_path) == expected


def test_overrides_reach_the_language_model_with_or_without_its_section(build_dir, folder_of):
    folder, keys = folder_of("qwen3_5_moe"), {"rope_parameters": {"rope_theta": 500}}
    nested = answer(build_dir, folder, "--hf-overrides", json.dumps({"text_config": keys}))
    assert (
        nested == answer(build_dir, folder, "--hf-overrides", json.dumps(keys)) != answer(build_dir, folder)
    )


def test_the_class_decides_under_an_unknown_model_type(build_dir, folder_of, tmp_path):
    update_json(tiny_hybrids.build("kimi_k2", tmp_path) / "config.json", {"model_type": "kimi_next"})
    assert answer(build_dir, tmp_path) == answer(build_dir, folder_of("kimi_k2"))


def test_kimi_chats_with_only_its_tiktoken_file_and_refuses_an_image(build_dir, tmp_path):
    (tiny_hybrids.build("kimi_k25", tmp_path) / "tokenizer.json").unlink()
    template = "{% for message in messages %}<|im_user|>{{ message.content }}{% endfor %}"
    named = {258: {"content": "<|im_user|>", "special": True}}
    tiny_tiktoken.save(tmp_path, tiny_tiktoken.BYTES, named, chat_template=template)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
    with Server(build_dir, tmp_path) as server:
        text = {"messages": [{"role": "user", "content": "你好"}], "max_tokens": 3}
        assert server.post("/v1/chat/completions", text)["usage"]["prompt_tokens"] == 1 + len("你好".encode())
        status, answer = server.request(
            "POST", "/v1/chat/completions", {"messages": [{"role": "user", "content": [image]}]}
        )
    assert status == 400
    assert "text only" in answer


def test_an_ngram_table_in_one_tensor_gives_the_same_bits(build_dir, folder_of, tmp_path):
    def join(tensors):
        shards = [tensors.pop(name).data for name in list(tensors) if ".shard_" in name]
        tensors[f"{NGRAMS}ngram_embedding.weight"] = Stored("BF16", np.concatenate(shards))

    tiny_hybrids.build("qwen4_exp", tmp_path, edit=join)
    assert answer(build_dir, tmp_path) == answer(build_dir, folder_of("qwen4_exp"))


def test_an_ngram_table_of_90_gib_is_neither_loaded_nor_hashed(build_dir, tmp_path):
    """Its file is one hole, which takes no room on the disk."""
    large = {"ngram_vocab_size_base": 500_000_000, "split_ngram_parts": 1}
    rows = np.array(ngram_head_rows(MODELS["qwen4_exp"] | large, 2))

    def drop_the_table(tensors):
        for name in [name for name in tensors if ".shard_" in name]:
            del tensors[name]
        tensors[f"{NGRAMS}ngram_heads_vocab_sizes"] = Stored("I64", rows)
        tensors[f"{NGRAMS}ngram_heads_offsets"] = Stored("I64", rows.cumsum() - rows)

    edit_text_config(tiny_hybrids.build("qwen4_exp", tmp_path, edit=drop_the_table), large)
    name = tiny_hybrids.WRAPPERS["qwen4_exp"].name_of(f"{NGRAMS}ngram_embedding.shard_0.weight")
    shape = [int(rows.sum() + -rows.sum() % 128), 24]
    size = 2 * shape[0] * shape[1]
    header = json.dumps({name: {"dtype": "BF16", "shape": shape, "data_offsets": [0, size]}}).encode()
    with (tmp_path / "table.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + size)
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    index["weight_map"][name] = "table.safetensors"
    write_json(tmp_path / "model.safetensors.index.json", index)

    with Server(build_dir, tmp_path, "--ffn-ranks", 1) as server:
        assert all(np.isfinite(token.logprob) for token in complete(server, prompt(130), 4)[1:])
        for pid in rank_pids(server).values():
            assert int(re.search(r"rchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1]) < size / 1000
    (tmp_path / "table.safetensors").unlink()


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("qwen3_5_moe", {"attn_output_gate": False}, "attn_output_gate"),
        ("qwen3_5_moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("qwen3_5_moe", {"output_gate_type": "tanh"}, "output_gate_type"),
        ("qwen3_5_moe", {"linear_num_key_heads": 3}, "linear_num_key_heads"),
        ("qwen3_5_moe", {"linear_key_head_dim": 1 << 20}, "linear_key_head_dim"),
        ("qwen3_5_moe", {"layer_types": ["sliding_attention"] * 4}, "layer_types"),
        ("qwen3_5_moe", {"layer_types": ["full_attention"] * 4}, r"language_model\.layers\.0\.self_attn"),
        ("qwen3_5_moe", {"rope_parameters": {"partial_rotary_factor": 0.1}}, "partial_rotary_factor"),
        ("qwen4_exp", {"indexer_compress_ratio": 3}, "indexer_compress_ratio"),
        ("qwen4_exp", {"indexer_kv_heads": 2}, "indexer_kv_heads"),
        ("qwen4_exp", {"ple_layer_ids": [0]}, "ple_layer_ids"),
        ("qwen4_exp", {"ple_layer_ids": []}, r"does not read: .*\.ple\."),
        ("qwen4_exp", {"ngram_size": 1}, "ple_embed_dim"),
        ("qwen4_exp", {"eos_token_id": None}, "eos_token_id"),
        ("qwen4_exp", {"split_ngram_parts": 2}, "shard_0"),
        ("glm_moe_dsa", {"indexer_types": ["shared"] * 4}, "indexer_types"),
        ("glm_moe_dsa", {"indexer_types": None, "index_topk_pattern": "FS"}, "index_topk_pattern"),
        ("glm_moe_dsa", {"indexer_rope_interleave": False}, "indexer_rope_interleave"),
        ("glm5_next", {"qk_rope_head_dim": 16}, "qk_rope_head_dim"),
        ("glm5_next", {"index_kpool_always_select_tail": False}, "index_kpool_always_select_tail"),
        ("glm5_next", {"linear_attn_config": {"gate_lower_bound": 1}}, "gate_lower_bound"),
        ("glm5_next", {"linear_attn_config": {"allow_neg_eigval": True}}, "allow_neg_eigval"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else value,
)
def test_a_config_option_is_refused_by_name(refusal, tmp_path, name, keys, cause):
    edit_text_config(tiny_hybrids.build(name, tmp_path), keys)
    assert re.search(cause, refusal(tmp_path))


def test_a_hash_that_leaves_the_ngram_table_is_refused(refusal, tmp_path):
    def shift(tensors):
        tensors[f"{NGRAMS}ngram_heads_offsets"].data[-1] += 500

    assert "ngram_heads_offsets" in refusal(tiny_hybrids.build("qwen4_exp", tmp_path, edit=shift))


def test_an_fp8_ngram_table_without_its_scale_is_refused(refusal, tmp_path):
    scale = "model.layers.0.ple.ple_embedding.ngram_embedding.weight_scale"
    tiny_hybrids.build("qwen4_exp_fp8", tmp_path, edit=lambda tensors: tensors.pop(scale))
    assert "ngram_embedding.weight_scale" in refusal(tmp_path)
