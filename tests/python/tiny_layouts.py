"""Tiny models in the layouts of ModelOpt, compressed-tensors, AWQ, GPTQ and fbgemm, with NumPy alone.

    folder = tiny_layouts.build("awq", tmp_path)

A model is a set of quantised numbers, and several layouts may spell the same one. tools/oracle records in
data/oracle/ what transformers makes of each model's dequantised weights.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tiny_deepseek_weights
import tiny_models
from tiny_configs import Config, usual
from tiny_deepseek import digest_of, unquantized
from tiny_deepseek_configs import WIDE_V3
from tiny_models import Array, Stored, encode, exact_in_every_storage, random_state, write_checkpoint
from tiny_quantized import E2M1, E4M3, LATENT_MATRICES, fp8, mxfp4, nearest

Parts = dict[str, Stored]  # by their names within a module


@dataclass(frozen=True)
class Numbers:
    """A quantised matrix, before any layout."""

    values: Array
    codes: Any
    scales: Any
    zeros: Any = None
    global_scale: Any = None


def int4(name: str, values: Array, group: int, *, symmetric: bool) -> Numbers:
    blocks = values.reshape(len(values), -1, group)
    scales = exact_in_every_storage(np.abs(blocks).max(-1) / 7)
    zeros = np.full(scales.shape, 8) if symmetric else random_state(name).randint(5, 12, scales.shape)
    codes = np.clip(np.rint(blocks / scales[..., None]) + zeros[..., None], 0, 15)
    numbers = ((codes - zeros[..., None]) * scales[..., None]).astype(np.float32)
    return Numbers(numbers.reshape(values.shape), codes.reshape(values.shape), scales, zeros)


def nvfp4(name: str, values: Array) -> Numbers:
    blocks = values.reshape(len(values), -1, 16)
    # Each matrix has a global scale of its own, also where a layer joins several.
    global_scale = np.float32(np.abs(values).max() / 6 / 448 * random_state(name).uniform(1, 3))
    scale_codes, scales = nearest(np.abs(blocks).max(-1, keepdims=True) / 6 / global_scale, E4M3, 0x80)
    codes, numbers = nearest(blocks / (scales * global_scale), E2M1, 0x8)
    packed = (codes[..., 0::2] | codes[..., 1::2] << 4).reshape(len(values), -1)
    numbers = (numbers * (scales * global_scale)).reshape(values.shape)
    return Numbers(numbers, packed, scale_codes[..., 0], global_scale=global_scale)


def scaled_fp8(_name: str, values: Array, axis: int | None) -> Numbers:
    scales = np.abs(values).max(axis, keepdims=True) / E4M3[-1]
    codes, numbers = nearest(values / scales, E4M3, 0x80)
    return Numbers(numbers * scales, codes, scales)


def numbers_of(quantize: Callable[[str, Array], Any], name: str, values: Array) -> Numbers:
    quantized = quantize(name, values)
    return Numbers(quantized.values, quantized.codes.data, quantized.scales.data)


def words(nibbles: Any, order: Any = range(8)) -> Any:
    """Packs along the last axis. `order` says which of eight each nibble holds, from the lowest up."""
    eights = nibbles.astype(np.uint32).reshape(len(nibbles), -1, 8)[..., list(order)]
    return np.bitwise_or.reduce(eights << np.arange(0, 32, 4, dtype=np.uint32), -1)


def scalar(value: Any, *shape: int) -> Stored:
    return Stored("F32", np.full(shape, value, np.float32))


def as_packed_int4(matrix: Numbers) -> Parts:
    parts = {
        "weight_packed": Stored("I32", words(matrix.codes)),
        "weight_scale": encode(matrix.scales, "BF16"),
        "weight_shape": Stored("I64", np.array(matrix.values.shape)),
    }
    has_zeros = (matrix.zeros != 8).any()
    return parts | ({"weight_zero_point": Stored("I32", words(matrix.zeros.T).T)} if has_zeros else {})


def as_awq(matrix: Numbers) -> Parts:
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    return {
        "qweight": Stored("I32", words(matrix.codes.T, order)),
        "qzeros": Stored("I32", words(matrix.zeros.T, order)),
        "scales": encode(matrix.scales.T, "F16"),
    }


def as_gptq(matrix: Numbers, zero_bias: int = 1) -> Parts:
    rows, cols = matrix.values.shape
    return {
        "qweight": Stored("I32", words(matrix.codes).T),
        "qzeros": Stored("I32", words(matrix.zeros.T - zero_bias)),
        "scales": encode(matrix.scales.T, "F16"),
        "g_idx": Stored("I32", np.arange(cols, dtype=np.int32) * matrix.scales.shape[1] // cols),
        "bias": Stored("F16", np.zeros(rows, np.float16)),
    }


def as_packed_fp4(matrix: Numbers) -> Parts:
    parts = {"weight_packed": Stored("U8", matrix.codes)}
    if matrix.global_scale is None:
        return parts | {"weight_scale": Stored("U8", matrix.scales)}
    return parts | {
        "weight_scale": Stored("F8_E4M3", matrix.scales),
        "weight_global_scale": scalar(1 / matrix.global_scale, 1),
        "input_global_scale": scalar(3, 1),
    }


def as_fp8(matrix: Numbers, shape: Callable[..., tuple[int, ...]] = lambda *grid: grid) -> Parts:
    """`shape` gives that of the stored scales from that of their grid."""
    return {
        "weight": Stored("F8_E4M3", matrix.codes),
        "weight_scale": Stored("F32", matrix.scales.reshape(shape(*matrix.scales.shape))),
        "input_scale": scalar(3),
    }


def as_model_opt(matrix: Numbers) -> Parts:
    if matrix.global_scale is None:
        return as_fp8(matrix, lambda *_: ())
    return {
        "weight": Stored("U8", matrix.codes),
        "weight_scale": Stored("F8_E4M3", matrix.scales),
        "weight_scale_2": scalar(matrix.global_scale),
        "input_scale": scalar(3),
    }


@dataclass(frozen=True)
class Model:
    config: Config
    formats: dict[str, Callable[[str, Array], Numbers]]  # by a pattern for the end of a module's name


# Its first layer is dense, and its MLP is cut into slices for the FFN ranks.
QWEN = usual(
    "qwen3_moe",
    hidden_size=256,
    head_dim=64,
    intermediate_size=384,
    moe_intermediate_size=128,
    num_experts=6,
    num_experts_per_tok=2,
    mlp_only_layers=[0],
)
MODELS = {
    "layout_mixed": Model(
        QWEN, {r"\.[qvo]_proj": partial(scaled_fp8, axis=None), "(gate|up|down)_proj|lm_head": nvfp4}
    ),
    "layout_nvfp4": Model(WIDE_V3, {LATENT_MATRICES: nvfp4}),
    "layout_mxfp4": Model(QWEN, {"_proj": partial(numbers_of, mxfp4)}),
    "layout_int4": Model(WIDE_V3, {r"experts\.\d+\.\w+": partial(int4, group=32, symmetric=True)}),
    "layout_int4_zp32": Model(WIDE_V3, {LATENT_MATRICES: partial(int4, group=32, symmetric=False)}),
    "layout_int4_zp128": Model(QWEN, {"_proj": partial(int4, group=128, symmetric=False)}),
    "layout_fp8_tensor": Model(WIDE_V3, {LATENT_MATRICES: partial(scaled_fp8, axis=None)}),
    "layout_fp8_channel": Model(QWEN, {"_proj": partial(scaled_fp8, axis=1)}),
    "layout_fp8_block": Model(QWEN, {"_proj": partial(numbers_of, fp8)}),
}


@dataclass(frozen=True)
class Layout:
    model: str
    spell: Callable[[Numbers], Parts]
    scheme: Config
    has_own_file: bool = False  # the scheme is in hf_quant_config.json


def compressed_tensors(name: str, ignore: tuple[str, ...] = (), **weights: Any) -> Config:
    return {
        "quant_method": "compressed-tensors",
        "format": name,
        "config_groups": {
            "group_0": {"targets": ["Linear"], "weights": weights, "input_activations": {"dynamic": False}}
        },
        "kv_cache_scheme": {"num_bits": 8, "type": "float", "dynamic": False},
        "ignore": ["lm_head", *ignore],
    }


def model_opt(algorithm: str) -> Config:
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head"]}


MIXED = {
    "quant_algo": "MIXED_PRECISION",
    "kv_cache_quant_algo": "FP8",
    "quantized_layers": {
        f"model.layers.{layer}.self_attn.{name}_proj": {"quant_algo": "FP8"}
        for layer in (0, 1)
        for name in "qvo"
    }
    | {
        module: {"quant_algo": "W4A16_NVFP4", "group_size": 16}
        for module in ("model.layers.0.mlp", "model.layers.1.mlp.experts", "lm_head")
    },
}
KIMI_IGNORES = ("re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|gate_up|down)_proj.*")
FP4: Config = {"type": "float", "num_bits": 4}
INT4: Config = {"type": "int", "num_bits": 4, "strategy": "group"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False, "sym": False}
ct_fp8 = partial(compressed_tensors, "float-quantized", type="float", num_bits=8)

LAYOUTS = {
    "modelopt_mixed": Layout("layout_mixed", as_model_opt, MIXED, has_own_file=True),
    "modelopt_nvfp4": Layout("layout_nvfp4", as_model_opt, model_opt("NVFP4")),
    "ct_nvfp4": Layout(
        "layout_nvfp4", as_packed_fp4, compressed_tensors("nvfp4-pack-quantized", **FP4, group_size=16)
    ),
    "ct_mxfp4": Layout(
        "layout_mxfp4", as_packed_fp4, compressed_tensors("mxfp4-pack-quantized", **FP4, group_size=32)
    ),
    "ct_int4": Layout(
        "layout_int4",
        as_packed_int4,
        compressed_tensors("pack-quantized", KIMI_IGNORES, **INT4, group_size=32),
    ),
    "ct_int4_zero_points": Layout(
        "layout_int4_zp128",
        as_packed_int4,
        compressed_tensors("pack-quantized", **INT4, group_size=128, symmetric=False),
    ),
    "awq": Layout("layout_int4_zp128", as_awq, {"quant_method": "awq", "group_size": 128, "version": "GEMM"}),
    "gptq": Layout("layout_int4_zp128", as_gptq, GPTQ),
    "gptq_v2": Layout(
        "layout_int4_zp128", partial(as_gptq, zero_bias=0), GPTQ | {"checkpoint_format": "gptq_v2"}
    ),
    "awq_32": Layout("layout_int4_zp32", as_awq, {"quant_method": "awq", "group_size": 32}),
    "gptq_32": Layout(
        "layout_int4_zp32", as_gptq, GPTQ | {"group_size": 32, "desc_act": True, "static_groups": True}
    ),
    "fp8_tensor": Layout(
        "layout_fp8_tensor", as_model_opt, {"quant_method": "fp8", "activation_scheme": "static"}
    ),
    "ct_fp8_tensor": Layout(
        "layout_fp8_tensor", partial(as_fp8, shape=lambda *_: (1,)), ct_fp8(strategy="tensor")
    ),
    "modelopt_fp8_tensor": Layout(
        "layout_fp8_tensor", as_model_opt, {"quant_algo": "FP8"}, has_own_file=True
    ),
    "ct_fp8_channel": Layout("layout_fp8_channel", as_fp8, ct_fp8(strategy="channel")),
    "fbgemm_fp8": Layout(
        "layout_fp8_channel", as_fp8, {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}
    ),
    "modelopt_fp8_channel": Layout(
        "layout_fp8_channel",
        partial(as_fp8, shape=lambda rows, _: (rows,)),
        model_opt("FP8_PER_CHANNEL_PER_TOKEN"),
    ),
    "ct_fp8_block": Layout("layout_fp8_block", as_fp8, ct_fp8(strategy="block", block_structure=[128, 128])),
    "modelopt_fp8_block": Layout(
        "layout_fp8_block",
        partial(as_fp8, shape=lambda rows, cols: (rows, 1, cols, 1)),
        model_opt("FP8_PB_WO"),
    ),
}


@cache
def quantized_weights(model: str) -> dict[str, Numbers | Array]:
    config, formats = MODELS[model].config, MODELS[model].formats
    floats = (
        tiny_models.weights(config) if config is QWEN else tiny_deepseek_weights.weights(config, mtp=False)
    )

    def quantized(name: str, values: Array) -> Numbers | Array:
        fitting = [each for pattern, each in formats.items() if re.search(rf"({pattern})\.weight$", name)]
        return fitting[0](name, values) if fitting else values

    return {name: quantized(name, values) for name, values in floats.items()}


def build(name: str, folder: Path, *, edit: Callable[[Parts], object] | None = None) -> Path:
    """Writes layout `name` into `folder`, and returns that. `edit` may replace or remove stored tensors."""
    layout = LAYOUTS[name]
    tensors: Parts = {}
    for key, weight in quantized_weights(layout.model).items():
        if isinstance(weight, Numbers):
            tensors |= {
                key.removesuffix("weight") + part: each for part, each in layout.spell(weight).items()
            }
        else:
            tensors[key] = unquantized(key, weight, "BF16")
    if edit:
        edit(tensors)
    keys = {} if layout.has_own_file else {"quantization_config": layout.scheme}
    write_checkpoint(folder, MODELS[layout.model].config | keys, tensors, "BF16", shards=2)
    if layout.has_own_file:
        tiny_models.write_json(folder / "hf_quant_config.json", {"quantization": layout.scheme})
    return folder


def dequantized_tensors(model: str) -> Parts:
    return {
        name: encode(weight.values if isinstance(weight, Numbers) else weight, "F32")
        for name, weight in quantized_weights(model).items()
    }


def build_dequantized(model: str, folder: Path) -> Path:
    """The same model in float32: what the oracle runs."""
    write_checkpoint(folder, MODELS[model].config, dequantized_tensors(model), "F32", shards=1)
    return folder


def fingerprint(model: str) -> str:
    return digest_of(MODELS[model].config, dequantized_tensors(model))
