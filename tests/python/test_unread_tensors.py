"""A tensor that nothing reads means maths that Cleave lacks, unless it is known to have no part in text."""

import numpy as np
import pytest
import tiny_deepseek
import tiny_models
from scoring import complete
from serving import Server

PROMPT = tiny_models.prompt(20)


def build_with(name, folder, extra):
    builder = tiny_deepseek if name in tiny_deepseek.MODELS else tiny_models
    ones = dict.fromkeys(extra, np.ones(4, np.float32))
    return builder.build(name, folder, edit=lambda tensors: tensors.update(ones))


def answer(build_dir, folder, *flags):
    with Server(build_dir, folder, *flags) as server:
        return complete(server, PROMPT, 2)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("llama", "model.layers.0.self_attn.q_proj.bias"),
        ("llama", "model.embed_norm.weight"),
        ("olmoe", "lm_head.bias"),
        ("mixtral", "model.layers.1.block_sparse_moe.gate.bias"),
        ("granitemoe", "model.layers.1.shared_mlp.input_linear.weight"),
        ("qwen3_moe", "model.layers.1.self_attn.sinks"),
        ("qwen3_moe", "model.layers.1.mlp.experts.3.up_proj.weight_scale_inv"),  # beside floats
        ("deepseek_v2", "model.layers.1.mlp.gate.e_score_correction_bias"),
        ("deepseek_v3_fp8", "model.layers.0.self_attn.indexer.wk.weight"),
        ("deepseek_v32", "model.layers.1.self_attn.o_proj.pre_quant_scale"),
        ("deepseek_v4", "layers.1.engram.wkv.weight"),
        ("deepseek_v4_flash", "layers.2.ffn.experts.7.w2.weight_scale_2"),
        ("deepseek_v4_modelslim", "layers.0.attn_norm.bias"),
    ],
)
def test_an_unread_tensor_is_named(refusal, tmp_path, name, tensor):
    assert tensor in refusal(build_with(name, tmp_path, [tensor]))


def test_many_unread_tensors_are_counted(refusal, tmp_path):
    extra = [f"model.layers.1.mlp.zero_experts.{expert}.weight" for expert in range(10)]
    assert "and 7 more" in refusal(build_with("qwen3_moe", tmp_path, extra))


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        (
            "granitemoe",
            [
                "v_head.summary.weight",
                "model.vision_tower.encoder.layers.0.mlp.fc1.weight",
                "model.layers.0.self_attn.rotary_emb.inv_freq",
                "model.layers.0.self_attn.rotary_emb.cos_cached",
                "model.layers.0.self_attn.k_scale",
                "model.layers.0.self_attn.v_proj.v_scale",
                "model.layers.0.self_attn.q_proj.input_scale",
            ],
        ),
        (
            "deepseek_v4_flash",  # as DeepSeek-V4-Flash-Vision-Exp
            [
                "vision.blocks.0.attn.wqkv.weight",
                "aligner.w1.weight",
                "image_start",
                "layers.0.ffn.gate.bias",
                "layers.0.ffn.gate.bias_vl",
                "mtp.2.markov_head.markov_w1.weight",
            ],
        ),
    ],
    ids=["granitemoe", "deepseek_v4_flash"],
)
def test_what_published_checkpoints_carry_changes_nothing(build_dir, tmp_path, name, extra):
    plain = answer(build_dir, build_with(name, tmp_path / "plain", []))
    assert answer(build_dir, build_with(name, tmp_path / "more", extra)) == plain


def test_a_tied_head_may_be_stored_only_as_a_copy(build_dir, refusal, tmp_path):
    def with_head(folder, make):
        def edit(tensors):
            tensors["lm_head.weight"] = make(tensors["model.embed_tokens.weight"]).copy()

        return tiny_models.build("granitemoe", tmp_path / folder, edit=edit)

    plain = answer(build_dir, tiny_models.build("granitemoe", tmp_path / "plain"))
    assert answer(build_dir, with_head("copy", lambda embedding: embedding)) == plain
    trained = with_head("trained", np.flipud)
    assert "lm_head.weight is no copy" in refusal(trained)
    assert answer(build_dir, trained, "--hf-overrides", '{"tie_word_embeddings": false}') != plain


def test_a_model_that_is_cut_down_is_the_shorter_model(build_dir, tmp_path):
    short = tiny_models.build("qwen3_moe", tmp_path / "short", overrides={"num_hidden_layers": 1})
    whole = tiny_models.build("qwen3_moe", tmp_path / "whole")
    assert answer(build_dir, whole, "--hf-overrides", '{"num_hidden_layers": 1}') == answer(build_dir, short)
