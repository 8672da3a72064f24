"""Tiny models in the layouts of ModelOpt, compressed-tensors, AWQ, GPTQ and fbgemm."""

import math
import re

import numpy as np
import pytest
import tiny_gguf
import tiny_layouts
import tiny_models
from marks import slow
from oracle_checks import assert_close_to_transformers, assert_matches_transformers
from scoring import MODES, complete, recorded
from serving import Command, Server
from tiny_layouts import LAYOUTS, MODELS, QWEN
from tiny_models import Stored

EXPERT = "model.layers.1.mlp.experts.5.down_proj"
SMALL = ("--kv-cache-memory", "16MiB", "--threads", 1)


def answer(build_dir, folder, *flags):
    with Server(build_dir, folder, *flags) as server:
        return complete(server, tiny_models.prompt(40), 4)


def mebibytes_of_weights(server):
    return float(re.search(r"([\d.]+) MiB of weights", server.log)[1])


@pytest.mark.parametrize("model", MODELS)
def test_recorded_values_are_for_todays_model(model):
    assert recorded(model)["fingerprint"] == tiny_layouts.fingerprint(model), f"run tools/oracle {model}"


@pytest.mark.parametrize("name", LAYOUTS)
def test_float32_matches_transformers(build_dir, tmp_path, name):
    with Server(build_dir, tiny_layouts.build(name, tmp_path), *MODES["float32"]) as server:
        assert_matches_transformers(server, LAYOUTS[name].model)
        assert "warning" not in server.log


@pytest.mark.parametrize(
    "name", ["modelopt_mixed", "ct_int4", "awq", *map(slow, ["ct_nvfp4", "gptq_32", "fp8_tensor"])]
)
def test_rounded_activations_stay_close_with_the_same_bits_on_any_ranks(build_dir, tmp_path, name):
    folder = tiny_layouts.build(name, tmp_path)
    with Server(build_dir, folder, "--ffn-ranks", 0, "--threads", 1) as server:
        colocated = complete(server, tiny_models.prompt(40), 4)
        assert_close_to_transformers(server, LAYOUTS[name].model, "default")
    spread = ("--ffn-ranks", 2, "--tensor-parallel-size", 2, "--max-num-batched-tokens", 7)
    assert answer(build_dir, folder, *spread) == colocated


def test_the_same_numbers_give_the_same_bits_in_any_tools_layout(build_dir, tmp_path):
    first, *others = (
        answer(build_dir, tiny_layouts.build(name, tmp_path / name))
        for name in ("ct_int4_zero_points", "awq", "gptq", "gptq_v2")
    )
    assert others == [first] * 3


@pytest.mark.parametrize("name", ["modelopt_mixed", "awq", *map(slow, ["ct_int4", "ct_mxfp4", "gptq_32"])])
def test_dummy_weights_run_at_the_size_of_the_real_ones(build_dir, tmp_path, name):
    def size_and_scores(*flags):
        with Server(build_dir, folder, "--no-speculation", *flags) as server:
            scores = [token.logprob for token in complete(server, tiny_models.prompt(20), 0)[1:]]
            return mebibytes_of_weights(server), scores

    folder = tiny_layouts.build(name, tmp_path)
    size, scores = size_and_scores("--load-format", "dummy")
    assert size == size_and_scores()[0]
    assert all(map(math.isfinite, scores))
    assert len(set(scores)) > len(scores) / 2, "the weights are degenerate"


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("modelopt_nvfp4", "weight_scale_2"),
        ("ct_nvfp4", "weight_global_scale"),
        ("ct_int4", "weight_scale"),
        ("ct_int4_zero_points", "weight_zero_point"),
        ("awq", "qzeros"),
        ("gptq", "scales"),
    ],
)
def test_a_missing_part_is_named(refusal, tmp_path, name, part):
    folder = tiny_layouts.build(name, tmp_path, edit=lambda tensors: tensors.pop(f"{EXPERT}.{part}"))
    assert f"there is no {EXPERT}.{part}" in refusal(folder)


@pytest.mark.parametrize(
    ("name", "part", "tensor", "cause"),
    [
        ("gptq_32", "g_idx", Stored("I32", np.arange(160, dtype=np.int32) % 5), "reorders the inputs"),
        ("ct_int4", "weight_g_idx", Stored("I32", np.arange(160, dtype=np.int32) % 5), "reorders the inputs"),
        ("gptq", "bias", Stored("F16", np.ones(256, np.float16)), "does not read"),
        ("modelopt_nvfp4", "pre_quant_scale", Stored("F32", np.ones(160, np.float32)), "does not read"),
        ("awq", "scales", Stored("F16", np.ones((2, 256), np.float16)), "implies [1, 256]"),
        ("awq", "scales", Stored("F16", np.full((1, 256), np.nan, np.float16)), "NaN"),
        ("awq", "qweight", Stored("I32", np.ones((16, 256), np.int32)), "implies [128, 32]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_part_that_would_give_wrong_answers_is_named(refusal, tmp_path, name, part, tensor, cause):
    folder = tiny_layouts.build(
        name, tmp_path, edit=lambda tensors: tensors.update({f"{EXPERT}.{part}": tensor})
    )
    error = refusal(folder)
    assert f"{EXPERT}.{part}" in error
    assert cause in error


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Its experts, dense MLP and head are in NVFP4, which has no CUDA kernel."""
    return tiny_layouts.build("modelopt_mixed", tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("mode", ["float32", slow("default")])
def test_a_gpu_widens_its_matrices_and_leaves_the_experts_on_cpus(stand_in_dir, mixed, mode):
    with Server(
        stand_in_dir, mixed, *SMALL, *MODES[mode], "--device", "cuda", "--ffn-device", "cpu"
    ) as server:
        assert "no experts are resident" in server.log
        if mode == "float32":
            assert_matches_transformers(server, "layout_mixed")
        else:
            assert_close_to_transformers(server, "layout_mixed", mode)


@pytest.mark.parametrize("name", ["gguf_mixtral", slow("gguf_deepseek_v3")])
def test_a_gpu_widens_ggufs_types_too(stand_in_dir, tmp_path, name):
    flags = (*SMALL, *MODES["float32"], "--device", "cuda", "--ffn-device", "cpu")
    with Server(stand_in_dir, tiny_gguf.build(name, tmp_path), *flags) as server:
        assert "no experts are resident" in server.log
        assert_matches_transformers(server, name)


def test_a_gpus_budget_counts_the_widened_size(stand_in_dir, mixed):
    def size(*flags):
        with Server(stand_in_dir, mixed, *SMALL, *MODES["float32"], "--ffn-device", "cpu", *flags) as server:
            return mebibytes_of_weights(server)

    widened = QWEN["hidden_size"] * (QWEN["vocab_size"] + 3 * QWEN["intermediate_size"])
    assert size("--device", "cuda") - size() == pytest.approx(widened * (32 - 4.5) / 8 / 2**20, abs=0.1)


@pytest.mark.parametrize(
    ("flags", "way_out"),
    [
        ("--device cuda --ffn-ranks 0", "--ffn-device cpu --ffn-ranks 1"),
        ("--device cuda --ffn-ranks 2", "--ffn-device cpu"),
        ("--ffn-device cuda", "--ffn-device cpu"),
        ("--device cuda --ffn-device cpu --gpu-expert-memory 1MiB", "leave the flag out"),
    ],
)
def test_experts_with_no_cuda_kernel_are_refused_on_a_gpu(stand_in_dir, mixed, flags, way_out):
    with Command(stand_in_dir, "serve", mixed, "--port", 0, *flags.split()) as command:
        command.await_refusal()
        assert command.wait() == 1
        assert "nvfp4, which has no CUDA kernel" in command.errors[0]
        assert way_out in command.errors[0]


def test_a_dense_model_is_widened_whole_on_a_gpu(stand_in_dir, tmp_path):
    folder = tiny_models.build("llama", tmp_path, overrides={"quantization_config": {"quant_method": "awq"}})

    def scores(*flags):
        dummy = (*SMALL, *MODES["float32"], "--load-format", "dummy")
        return [token.logprob for token in answer(stand_in_dir, folder, *dummy, *flags)[1:]]

    assert scores("--device", "cuda", "--ffn-ranks", 1) == pytest.approx(scores(), abs=1e-4)
