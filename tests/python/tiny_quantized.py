"""The number formats of quantised checkpoints, and which tensors each published layout keeps in them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tiny_configs import Config
from tiny_models import Array, Stored, random_state

FP8_BLOCK = 128
FP4_BLOCK = 32
# The magnitudes in the order of their codes. The next bit up is the sign, and E4M3's code 127 is NaN.
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
E4M3 = np.array(
    [m * 2.0**-9 for m in range(8)] + [(8 + c % 8) * 2.0 ** (c // 8 - 10) for c in range(8, 127)], np.float32
)


class Quantized(NamedTuple):
    codes: Stored
    scales: Stored
    values: Array  # what the two stand for


Format = Callable[[str, Array], Quantized]


def nearest(values: Any, magnitudes: Array, sign_bit: int) -> tuple[Any, Array]:
    """The codes of the nearest numbers, and those numbers."""
    index = np.searchsorted((magnitudes[1:] + magnitudes[:-1]) / 2, np.abs(values))
    codes = (index + sign_bit * np.signbit(values)).astype(np.uint8)
    return codes, np.copysign(magnitudes[index], values).astype(np.float32)


def power_of_two_above(scales: Any) -> Any:
    return np.exp2(np.ceil(np.log2(scales, dtype=np.float64))).astype(np.float32)


def as_e8m0(scales: Array) -> Stored:
    return Stored("F8_E8M0", (scales.view(np.uint32) >> 23).astype(np.uint8))


def fp8(name: str, values: Array, *, scale_type: str = "F32", powers_of_two: bool = True) -> Quantized:
    largest = np.abs(values)
    for axis, size in enumerate(values.shape):
        largest = np.maximum.reduceat(largest, np.arange(0, size, FP8_BLOCK), axis)
    # Unequal headroom makes the blocks' scales differ, and brings subnormal codes into use.
    headroom = 4 ** (random_state(f"{name} scales").permutation(largest.size) % 6).reshape(largest.shape)
    scales = (largest / E4M3[-1] * headroom).astype(np.float32)
    if powers_of_two:
        scales = power_of_two_above(scales)
    spread = scales.repeat(FP8_BLOCK, 0).repeat(FP8_BLOCK, 1)[: values.shape[0], : values.shape[1]]
    codes, numbers = nearest(values / spread, E4M3, 0x80)
    stored_scales = as_e8m0(scales) if scale_type == "F8_E8M0" else Stored("F32", scales)
    return Quantized(Stored("F8_E4M3", codes), stored_scales, numbers * spread)


def mxfp4(name: str, values: Array) -> Quantized:
    blocks = values.reshape(len(values), -1, FP4_BLOCK)
    blocks = blocks * random_state(f"{name} scales").choice([0.3, 0.7, 1.5], (*blocks.shape[:2], 1))
    scales = power_of_two_above(np.abs(blocks).max(-1, keepdims=True) / E2M1[-1])
    codes, numbers = nearest(blocks / scales, E2M1, 0x8)
    packed = (codes[..., 0::2] | codes[..., 1::2] << 4).reshape(len(values), -1).view(np.int8)
    return Quantized(Stored("I8", packed), as_e8m0(scales[..., 0]), (numbers * scales).reshape(values.shape))


def int8(_name: str, values: Array) -> Quantized:
    scales = np.abs(values).max(1, keepdims=True) / np.float32(127)
    codes = np.rint(values / scales).astype(np.int8)
    return Quantized(Stored("I8", codes), Stored("F32", scales), codes * scales)


@dataclass(frozen=True)
class Layout:
    formats: dict[str, Format] = field(default_factory=dict)  # by a pattern for the end of a module's name
    scale_name: str = ""
    config_keys: Config = field(default_factory=dict)

    def quantize(self, name: str, values: Array) -> Quantized | None:
        for pattern, quantize in self.formats.items():
            if re.search(rf"({pattern})\.weight$", name):
                return quantize(name, values)
        return None


FP8_CONFIG = {
    "activation_scheme": "dynamic",
    "fmt": "e4m3",
    "quant_method": "fp8",
    "weight_block_size": [FP8_BLOCK, FP8_BLOCK],
}
UE8M0_CONFIG = FP8_CONFIG | {"scale_fmt": "ue8m0"}
SYMMETRIC_INT8: Config = {
    "actorder": None,
    "block_structure": None,
    "group_size": None,
    "num_bits": 8,
    "observer_kwargs": {},
    "symmetric": True,
    "type": "int",
}
COMPRESSED_TENSORS_CONFIG: Config = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "quantization_status": "compressed",
    "kv_cache_scheme": None,
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": SYMMETRIC_INT8 | {"strategy": "channel", "dynamic": False, "observer": "minmax"},
            "input_activations": SYMMETRIC_INT8 | {"strategy": "token", "dynamic": True, "observer": None},
            "output_activations": None,
        }
    },
    "ignore": ["head", r"re:.*\.(wq_a|wkv|wo_a|wgate|weights_proj|gate|e_proj|h_proj)$"],
}

LATENT_MATRICES = r"\.(q_a|q_b|kv_b|o|gate|up|down)_proj|kv_a_proj_with_mqa|indexer\.(wq_b|wk)"
V4_ROUTED = r"\.experts\.\d+\.w[123]"
V4_OTHERS = r"shared_experts\.w[123]|\.wq_[ab]|attn\.wkv|\.wo_[ab]|\.([eh]|main)_proj"
FP8_ANY_SCALE = partial(fp8, powers_of_two=False)

FLOAT = Layout()
V3_FP8 = Layout({LATENT_MATRICES: FP8_ANY_SCALE}, "weight_scale_inv", {"quantization_config": FP8_CONFIG})
V32_FP8 = Layout({LATENT_MATRICES: fp8}, "weight_scale_inv", {"quantization_config": UE8M0_CONFIG})
V4_FLASH = Layout(
    {V4_ROUTED: mxfp4, V4_OTHERS: partial(fp8, scale_type="F8_E8M0")},
    "scale",
    {"quantization_config": UE8M0_CONFIG, "expert_dtype": "fp4"},
)
V4_FLASH_BASE = Layout(
    {V4_ROUTED: FP8_ANY_SCALE, V4_OTHERS: FP8_ANY_SCALE},
    "scale",
    {"quantization_config": UE8M0_CONFIG, "expert_dtype": "fp8"},
)
V4_COMPRESSED_TENSORS = Layout(
    {r"\.w[123]|\.wq_b|\.wo_b": int8}, "weight_scale", {"quantization_config": COMPRESSED_TENSORS_CONFIG}
)
# A converter that copies config.json leaves an expert_dtype that is no longer true.
V4_MODELSLIM = Layout({r"\.w[123]|\.wq_[ab]|attn\.wkv": int8}, "weight_scale", {"expert_dtype": "fp4"})
