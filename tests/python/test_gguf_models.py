"""Tiny models of every family as GGUF, against what transformers computed before their conversion."""

import functools

import numpy as np
import pytest
import tiny_gguf
from drafting import assert_drafts_match_reference
from oracle_checks import (
    assert_matches_transformers,
    assert_top_token_stays_close,
)
from same_bits import PLAINEST, answers_at_once, answers_one_by_one
from scoring import MODES, recorded
from serving import Server
from tiny_gguf import MIXED, MIXED_TYPES, MODELS, WITH_DRAFTER


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    return functools.cache(lambda name: tiny_gguf.build(name, tmp_path_factory.mktemp(name)))


@pytest.mark.parametrize("name", MODELS)
def test_our_files_have_the_tensors_of_the_real_converter(name):
    ours = tiny_gguf.fingerprint(tiny_gguf.converted_tensors(name))
    assert tiny_gguf.recorded_conversion(name)["fingerprint"] == ours, "run tools/oracle --gguf"
    assert name not in MIXED or recorded(name)["fingerprint"] == ours, f"run tools/oracle {name}"


def test_the_mixed_models_have_every_type_and_mix_them_within_a_layer():
    files = {name: tiny_gguf.original(name)[2] for name in MIXED}
    assert {blocks.type for file in files.values() for blocks in file.values()} == set(MIXED_TYPES)
    for names in ("attn_q", "attn_k", "attn_v"), ("ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"):
        assert len({files["gguf_mixtral"][f"blk.0.{name}.weight"].type for name in names}) == 3


@pytest.mark.parametrize("name", MODELS)
def test_float32_matches_transformers(build_dir, file_of, name):
    with Server(build_dir, file_of(name), *MODES["float32"]) as server:
        assert_matches_transformers(server, name)
        assert "warning" not in server.log
        assert "left out" not in server.log


@pytest.mark.parametrize("name", WITH_DRAFTER)
def test_drafts_match_the_reference(build_dir, file_of, name):
    assert_drafts_match_reference(build_dir, file_of(name), name, "prefill")


@pytest.mark.parametrize("name", MIXED)
def test_the_fast_path_stays_close_and_has_the_same_bits_in_another_layout(
    build_dir, file_of, tmp_path, name
):
    with Server(build_dir, file_of(name), *PLAINEST) as server:
        assert_top_token_stays_close(server, name)
        expected = answers_one_by_one(server)
    split_set = tiny_gguf.build(name, tmp_path, parts=4)
    with Server(build_dir, split_set, "--ffn-ranks", 2, "--tensor-parallel-size", 2) as server:
        assert answers_at_once(server) == expected


def join_kv_b(contents, *, keeps_halves):
    """As converters wrote MLA until April 2025, or as ik_llama.cpp's still does."""
    tensors, keys = contents.tensors, contents.keys
    for name in [name for name in tensors if "attn_k_b" in name]:
        value_name = name.replace("k_b", "v_b")
        both = np.concatenate([tensors[name].swapaxes(1, 2), tensors[value_name]], axis=1)
        tensors[name.replace("k_b", "kv_b")] = both.reshape(-1, both.shape[-1])
        for half in name, value_name:
            values = tensors.pop(half)
            tensors |= {half: values.reshape(-1, values.shape[-1])} if keeps_halves else {}
    keys["deepseek2.attention.head_count_kv"] = keys["deepseek2.attention.head_count"]
    for key in "key_length", "value_length":
        keys[f"deepseek2.attention.{key}"] = keys.pop(f"deepseek2.attention.{key}_mla")
    for key in "expert_gating_func", "expert_group_count", "expert_group_used_count":
        del keys[f"deepseek2.{key}"]


@pytest.mark.parametrize(("name", "keeps_halves"), [("deepseek_v2_lite", False), ("kimi_k25", True)])
def test_older_layouts_of_mla_match_transformers(build_dir, tmp_path, name, keeps_halves):
    file = tiny_gguf.build(name, tmp_path, edit=functools.partial(join_kv_b, keeps_halves=keeps_halves))
    with Server(build_dir, file, *MODES["float32"]) as server:
        assert_matches_transformers(server, name)


def test_keys_that_old_files_lack_have_their_defaults(build_dir, tmp_path):
    def make_old(contents):
        for key in "vocab_size", "attention.key_length", "attention.value_length", "rope.scaling.type":
            del contents.keys[f"llama.{key}"]
        contents.keys["llama.expert_group_count"] = ["UINT32", 0]
        contents.keys["llama.rope.scale_linear"] = contents.keys.pop("llama.rope.scaling.factor")

    with Server(
        build_dir, tiny_gguf.build("llama_384", tmp_path, edit=make_old), *MODES["float32"]
    ) as server:
        assert_matches_transformers(server, "llama_384")


def test_a_file_that_only_announces_its_drafter_is_served_without(build_dir, tmp_path):
    def drop_drafter(contents):
        contents.tensors = {name: values for name, values in contents.tensors.items() if "blk.4." not in name}

    file = tiny_gguf.build("glm_moe_dsa", tmp_path, edit=drop_drafter)
    with Server(build_dir, file, *MODES["float32"]) as server:
        assert_matches_transformers(server, "glm_moe_dsa")
        assert "left out" not in server.log
