"""Writes tiny DeepSeek checkpoints from seeds, in float and in each published layout, with NumPy alone.

    folder = tiny_deepseek.build("deepseek_v4_flash", tmp_path, shards=3)

tools/oracle records in data/oracle/ what transformers makes of each, on the dequantised weights.
"""

import copy
import functools
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tiny_quantized as layouts
from tiny_configs import Config
from tiny_deepseek_configs import DSPARK, FLOAT_CONFIGS, WIDE_V3, WIDE_V4, WIDE_V32
from tiny_deepseek_weights import ALWAYS_FLOAT32, weights
from tiny_models import Array, Stored, encode, write_checkpoint, write_json
from tiny_v4_forms import NAMINGS, SPELLINGS, Checkpoint

MODELSLIM_DESCRIPTION = "quant_model_description.json"


@dataclass(frozen=True)
class Model:
    config: Config
    layout: layouts.Layout = layouts.FLOAT
    spelling: str = "official"


QUANTIZED_MODELS = {
    "deepseek_v3_fp8": Model(WIDE_V3, layouts.V3_FP8),
    "deepseek_v32_fp8": Model(WIDE_V32, layouts.V32_FP8),
    "deepseek_v4_flash": Model(WIDE_V4, layouts.V4_FLASH),
    "deepseek_v4_flash_base": Model(WIDE_V4, layouts.V4_FLASH_BASE),
    "deepseek_v4_compressed_tensors": Model(WIDE_V4, layouts.V4_COMPRESSED_TENSORS, "npu"),
    "deepseek_v4_modelslim": Model(WIDE_V4, layouts.V4_MODELSLIM),
}
MODELS = {name: Model(config) for name, config in FLOAT_CONFIGS.items()} | QUANTIZED_MODELS


def unquantized(name: str, values: Array, storage: str) -> Stored:
    if name.endswith("tid2eid"):
        return Stored("I64", values)
    return encode(values, "F32" if ALWAYS_FLOAT32.search(name) else storage)


def stored_tensors(config: Config, layout: layouts.Layout, storage: str) -> Checkpoint:
    is_modelslim = layout is layouts.V4_MODELSLIM
    tensors: Checkpoint = {}
    for name, values in weights(config, mtp=True).items():
        if quantized := layout.quantize(name, values):
            module = name.removesuffix(".weight")
            tensors |= {name: quantized.codes, f"{module}.{layout.scale_name}": quantized.scales}
            if is_modelslim:
                tensors[f"{module}.weight_offset"] = Stored("F32", np.zeros_like(quantized.scales.data))
        else:
            tensors[name] = unquantized(name, values, "F32" if is_modelslim and "norm" in name else storage)
    return tensors


@functools.lru_cache(maxsize=32)
def shared_tensors(name: str, config_json: str, storage: str) -> Checkpoint:
    """Cached, because quantising takes longer than most tests do."""
    return stored_tensors(json.loads(config_json), MODELS[name].layout, storage)


def dequantized_tensors(config: Config, layout: layouts.Layout, *, mtp: bool = False) -> Checkpoint:
    tensors = {}
    for name, values in weights(config, mtp=mtp).items():
        quantized = layout.quantize(name, values)
        tensors[name] = unquantized(name, quantized.values if quantized else values, "F32")
    return tensors


def modelslim_description(tensors: Checkpoint) -> Config:
    modules = {name.rpartition(".")[0] for name, tensor in tensors.items() if tensor.dtype == "I8"}
    return {
        "version": "1.0.0",
        "model_quant_type": "W8A8_DYNAMIC",
        "group_size": 0,
        "metadata": {},
        "optional": {},
    } | {name: "W8A8_DYNAMIC" if name.rpartition(".")[0] in modules else "FLOAT" for name in tensors}


def build(
    name: str,
    folder: Path,
    *,
    storage: str = "BF16",
    shards: int = 2,
    spelling: str | None = None,
    naming: str = "official",
    overrides: Config | None = None,
    edit: Callable[[Checkpoint], object] | None = None,
) -> Path:
    """Writes model `name` into `folder`, and returns that.

    `storage` is the type of what DeepSeek publishes in bfloat16. `spelling` and `naming` are for V4.
    `overrides` changes the config, and the weights follow it. `edit` may change the stored tensors in place.
    """
    model = MODELS[name]
    config = model.config | model.layout.config_keys | (overrides or {})
    tensors = NAMINGS[naming](copy.deepcopy(shared_tensors(name, json.dumps(config), storage)))
    if edit:
        edit(tensors)
    is_modelslim = model.layout is layouts.V4_MODELSLIM
    stem = "quant_model_weights" if is_modelslim else "model"
    write_checkpoint(folder, SPELLINGS[spelling or model.spelling](config), tensors, storage, shards, stem)
    if is_modelslim:
        write_json(folder / MODELSLIM_DESCRIPTION, modelslim_description(tensors))
    return folder


def build_dequantized(name: str, folder: Path, *, mtp: bool = False) -> Path:
    """The same model in float32, and by default without its MTP layer: what the oracle runs."""
    model = MODELS[name]
    write_checkpoint(folder, model.config, dequantized_tensors(model.config, model.layout, mtp=mtp), "F32", 1)
    return folder


def digest_of(config: Config, tensors: Checkpoint) -> str:
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode())
    for tensor in tensors.values():
        digest.update(tensor.data.tobytes())
    return digest.hexdigest()[:16]


def fingerprint(name: str) -> str:
    """Changes with the config or the weights, and so tells when recorded values are stale."""
    model = MODELS[name]
    return digest_of(model.config, dequantized_tensors(model.config, model.layout))


def drafter_fingerprint(name: str) -> str:
    """The same for the records in data/oracle/drafters/, which depend on the drafter's weights too."""
    model = MODELS[name.removesuffix("_dspark")]
    config = model.config | (DSPARK if name.endswith("_dspark") else {})
    return digest_of(config, dequantized_tensors(config, model.layout, mtp=True))
