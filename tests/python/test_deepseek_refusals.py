"""A DeepSeek checkpoint that Cleave would run wrongly is refused, by the name of the cause."""

import re

import numpy as np
import pytest
import tiny_deepseek
import tiny_models
from scoring import complete
from serving import Server
from tiny_deepseek import MODELSLIM_DESCRIPTION
from tiny_models import Stored, update_json
from tiny_quantized import COMPRESSED_TENSORS_CONFIG, FP8_CONFIG

EXPERT = "layers.2.ffn.experts.7.w2"
QUERY = "layers.1.attn.wq_b"
HASH_TABLE = "layers.0.ffn.gate.tid2eid"


def fp8_with(**keys):
    return {"quantization_config": FP8_CONFIG | keys}


def compressed_tensors_with(part, **keys):
    group = COMPRESSED_TENSORS_CONFIG["config_groups"]["group_0"]
    groups = {"group_0": group | {part: group[part] | keys}}
    return {"quantization_config": COMPRESSED_TENSORS_CONFIG | {"config_groups": groups}}


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("v2", {"topk_method": "sinkhorn"}, "topk_method"),
        ("v2", {"moe_layer_freq": 2}, r"moe_layer_freq|layers\.1\.mlp"),
        ("v3", {"scoring_func": "tanh"}, "scoring_func"),
        ("v3", {"n_group": 3}, "n_group"),
        ("v3", {"topk_group": 6}, "topk_group"),
        ("v3", {"num_experts_per_tok": 9}, "num_experts_per_tok"),  # the chosen groups hold 8
        ("v32", {"index_topk": 0}, "index_topk"),
        ("v3", {"n_routed_experts": 5 << 20}, "n_routed_experts"),
        ("v4", {"hc_mult": 256}, "hc_mult"),
        ("v4", {"n_activated_experts": 2}, "n_activated_experts"),
        ("v4", {"compress_ratios": [0, 4, 64, 4, 0]}, "compress_ratios"),
        ("v4", {"compress_ratios": [0, -4, 128, 4, 0]}, "compress_ratios"),
        ("v4", {"compress_ratios": [0, 4, 128]}, "compress_ratios"),
        ("v4", {"compress_ratios": "4"}, "compress_ratios"),
        ("v4", {"o_groups": 5}, "o_groups"),
        ("v4", {"qk_rope_head_dim": 66}, "qk_rope_head_dim"),
        ("v4", {"scoring_func": "tanh"}, "scoring_func"),
        ("v4_flash", {"quantization_config": {"quant_method": "hqq", "bits": 4}}, "hqq"),
        ("v4_flash", fp8_with(fmt="e5m2"), "e5m2"),
        ("v4_compressed_tensors", compressed_tensors_with("weights", num_bits=2), "num_bits"),
        ("v4_compressed_tensors", compressed_tensors_with("weights", strategy="group"), "strategy"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else value,
)
def test_a_config_option_is_refused_by_name(refusal, tmp_path, name, keys, cause):
    folder = tiny_deepseek.build(f"deepseek_{name}", tmp_path)
    update_json(folder / "config.json", keys)
    assert re.search(cause, refusal(folder))


def test_an_unknown_layer_type_is_named(refusal, tmp_path):
    folder = tiny_deepseek.build("deepseek_v4", tmp_path, spelling="transformers")
    update_json(folder / "config.json", {"layer_types": ["linear_attention"] * 4})
    assert "linear_attention" in refusal(folder)


@pytest.mark.parametrize("expert", [-1, 10, 2**32])
def test_a_hashed_expert_that_does_not_exist_is_named(refusal, tmp_path, expert):
    def edit(tensors):
        tensors[HASH_TABLE].data[-1, -1] = expert

    assert HASH_TABLE in refusal(tiny_deepseek.build("deepseek_v4", tmp_path, edit=edit))


@pytest.mark.parametrize(
    ("name", "scale"),
    [
        ("v3_fp8", "model.layers.1.mlp.experts.7.down_proj.weight_scale_inv"),
        ("v4_flash", f"{EXPERT}.scale"),
        ("v4_flash", f"{QUERY}.scale"),
        ("v4_flash_base", f"{EXPERT}.scale"),
        ("v4_compressed_tensors", f"{EXPERT}.weight_scale"),
        ("v4_modelslim", f"{EXPERT}.weight_scale"),
    ],
)
def test_a_missing_scale_is_named(refusal, tmp_path, name, scale):
    folder = tiny_deepseek.build(f"deepseek_{name}", tmp_path, edit=lambda tensors: tensors.pop(scale))
    error = refusal(folder, "--ffn-ranks", 2)
    assert scale.rpartition(".")[0] in error
    assert "scale" in error


@pytest.mark.parametrize("module", [EXPERT, QUERY])
def test_scales_of_the_wrong_shape_are_named(refusal, tmp_path, module):
    def edit(tensors):
        scales = tensors[f"{module}.scale"]
        tensors[f"{module}.scale"] = Stored(scales.dtype, scales.data.T)

    assert module in refusal(tiny_deepseek.build("deepseek_v4_flash", tmp_path, edit=edit))


def with_offsets(tensor, dtype, last):
    """An edit that gives a matrix of int8 an offset for each row, all zero but the last."""

    def edit(tensors):
        rows = len(tensors[f"{tensor.rpartition('.')[0]}.weight"].data)
        offsets = np.zeros((rows, 1), {"F32": np.float32, "I8": np.int8}[dtype])
        offsets[-1] = last
        tensors[tensor] = Stored(dtype, offsets)

    return edit


@pytest.mark.parametrize("module", [EXPERT, QUERY])
@pytest.mark.parametrize(
    ("name", "offset", "dtype"),
    [("v4_modelslim", "weight_offset", "F32"), ("v4_compressed_tensors", "weight_zero_point", "I8")],
)
def test_an_offset_that_is_not_zero_is_named(refusal, tmp_path, name, offset, dtype, module):
    tensor = f"{module}.{offset}"
    folder = tiny_deepseek.build(f"deepseek_{name}", tmp_path, edit=with_offsets(tensor, dtype, 3))
    assert tensor in refusal(folder)


def test_a_zero_point_of_zero_changes_nothing(build_dir, tmp_path):
    def answer(edit):
        folder = tiny_deepseek.build("deepseek_v4_compressed_tensors", tmp_path, edit=edit)
        with Server(build_dir, folder) as server:
            return complete(server, tiny_models.prompt(20), 2)

    assert answer(with_offsets(f"{QUERY}.weight_zero_point", "I8", 0)) == answer(None)


@pytest.mark.parametrize("scheme", ["W8A8", "W4A8_DYNAMIC"])
def test_another_modelslim_scheme_is_named(refusal, tmp_path, scheme):
    folder = tiny_deepseek.build("deepseek_v4_modelslim", tmp_path)
    update_json(folder / MODELSLIM_DESCRIPTION, {f"{QUERY}.weight": scheme})
    assert re.search(rf"\b{scheme}\b", refusal(folder))


def test_a_remark_in_modelslims_description_is_no_scheme(build_dir, tmp_path):
    folder = tiny_deepseek.build("deepseek_v4_modelslim", tmp_path)
    update_json(folder / MODELSLIM_DESCRIPTION, {"producer": "msmodelslim"})
    with Server(build_dir, folder) as server:
        assert len(complete(server, [5], 1)) == 2


def test_a_quantised_model_beyond_memory_is_not_told_to_quantise(refusal, tmp_path):
    folder = tiny_deepseek.build("deepseek_v4_flash", tmp_path)
    overrides = '{"moe_intermediate_size": 16777216, "n_routed_experts": 256}'
    error = refusal(folder, "--load-format", "dummy", "--hf-overrides", overrides)
    assert "not enough memory" in error
    assert "--quantization" not in error


def test_a_step_beyond_memory_is_refused(refusal, tmp_path):
    folder = tiny_deepseek.build("deepseek_v4", tmp_path)
    flags = ("--load-format", "dummy", "--hf-overrides", '{"hidden_size": 32768}', "--max-num-seqs", 10000)
    assert "lower --max-num-batched-tokens" in refusal(folder, *flags, "--max-num-batched-tokens", 16000000)
