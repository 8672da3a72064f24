"""Writes tiny Qwen3.5, GLM-5 and Kimi checkpoints as they are published: in a multimodal wrapper if they have
one, and in BF16 or FP8.

tools/oracle records in data/oracle/ what transformers makes of each, on the dequantised weights.
"""

import copy
import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tiny_quantized as layouts
from tiny_configs import Config
from tiny_deepseek import digest_of
from tiny_deepseek_weights import ALWAYS_FLOAT32
from tiny_hybrid_configs import FLOAT_CONFIGS, FP8_CONFIGS
from tiny_hybrid_weights import is_qwen, weights
from tiny_models import Stored, Weights, encode, write_checkpoint, write_json
from tiny_v4_forms import Checkpoint

MODELS = FLOAT_CONFIGS | FP8_CONFIGS


@dataclass(frozen=True)
class Wrapper:
    architecture: str
    decoder: str = "model.language_model."
    head: str = "lm_head."
    vision: str = "model.visual."

    def name_of(self, name: str) -> str:
        return re.sub(r"^lm_head\.", self.head, re.sub(r"^model\.", self.decoder, name))


WRAPPERS = {
    "qwen3_5_moe": Wrapper("Qwen3_5MoeForConditionalGeneration"),
    "qwen4_exp": Wrapper("Qwen4ExpForConditionalGeneration"),
    "glm5_next": Wrapper("Glm5NextForConditionalGeneration"),
    "kimi_k25": Wrapper(
        "KimiK25ForConditionalGeneration", "language_model.model.", "language_model.lm_head.", "vision_tower."
    ),
}
MLP_MATRICES = r"\.(gate|up|down)_proj"
FP8_MATRICES = {
    "qwen3_5_moe": rf"{MLP_MATRICES}|\.([qkvo]|out)_proj|in_proj_(qkv|z)",
    "qwen4_exp": rf"{MLP_MATRICES}|\.([qkvo]|out)_proj|in_proj_(qkv|z)",
    "glm_moe_dsa": layouts.LATENT_MATRICES,
    "glm5_next": rf"{MLP_MATRICES}|\.q_[ab]_proj|kv_a_proj_with_mqa|[12]\.self_attn\.o_proj",
    "kimi_k2": layouts.LATENT_MATRICES,
}
SMALL_VISION_TOWER = {"hidden_size": 64, "intermediate_size": 8} | dict.fromkeys(
    ["depth", "num_hidden_layers"], 1
)
TABLE_SCALE = np.float32(0.0234375)


def family_of(name: str) -> str:
    return name.removesuffix("_fp8").removesuffix("_awkward")


def stack_experts(tensors: Weights) -> Weights:
    """As Qwen's BF16 releases have the target's experts."""
    stacked = {
        name: values for name, values in tensors.items() if not re.match(r"model\..*\.experts\.", name)
    }
    for router in [name for name in tensors if re.match(r"model\..*\.mlp\.gate\.weight", name)]:
        prefix = router.replace("gate.weight", "experts.")
        gate, up, down = (
            np.stack(
                [tensors[f"{prefix}{expert}.{kind}_proj.weight"] for expert in range(len(tensors[router]))]
            )
            for kind in ("gate", "up", "down")
        )
        stacked |= {f"{prefix}gate_up_proj": np.concatenate([gate, up], 1), f"{prefix}down_proj": down}
    return stacked


@functools.lru_cache(maxsize=32)
def shared_tensors(name: str, config_json: str, *, mtp: bool, dequantized: bool) -> Checkpoint:
    config, is_fp8 = json.loads(config_json), name in FP8_CONFIGS
    floats = weights(config, mtp=mtp)
    if is_qwen(config) and not is_fp8:
        floats = stack_experts(floats)
    layout = layouts.Layout({FP8_MATRICES[family_of(name)]: layouts.FP8_ANY_SCALE} if is_fp8 else {})
    tensors: Checkpoint = {}
    for key, values in floats.items():
        quantized, scale_name = layout.quantize(key, values), f"{key}_scale_inv"
        if is_fp8 and ".shard_" in key:  # the whole table has one scale
            codes, numbers = layouts.nearest(values / TABLE_SCALE, layouts.E4M3, 0x80)
            scale = encode(np.array([TABLE_SCALE]), "BF16")
            quantized = layouts.Quantized(Stored("F8_E4M3", codes), scale, numbers * TABLE_SCALE)
            scale_name = key.split("shard_")[0] + "weight_scale"
        if values.dtype == np.int64:
            tensors[key] = Stored("I64", values)
        elif quantized and not dequantized:
            tensors |= {key: quantized.codes, scale_name: quantized.scales}
        else:
            storage = "F32" if dequantized or ALWAYS_FLOAT32.search(key) else "BF16"
            tensors[key] = encode(quantized.values if quantized else values, storage)
    return tensors


def write(name: str, folder: Path, config: Config, tensors: Checkpoint, outer_keys: Config) -> Path:
    wrapper = WRAPPERS.get(family_of(name))
    if wrapper:
        tensors = {wrapper.name_of(key): tensor for key, tensor in tensors.items()}
        tensors[f"{wrapper.vision}blocks.0.norm1.weight"] = encode(np.ones(8, np.float32), "BF16")
    write_checkpoint(folder, config | outer_keys, tensors, "BF16", 2)
    if wrapper:
        outer = {
            "architectures": [wrapper.architecture],
            "model_type": family_of(name),
            "text_config": config | {"dtype": "bfloat16"},
            "vision_config": SMALL_VISION_TOWER,
            "image_token_id": 500,
            "tie_word_embeddings": False,
        }
        write_json(folder / "config.json", outer | outer_keys)
    return folder


def build(
    name: str,
    folder: Path,
    *,
    overrides: Config | None = None,
    edit: Callable[[Checkpoint], object] | None = None,
) -> Path:
    """Writes model `name` into `folder`, and returns that.

    `overrides` changes the language model's config, and the weights follow it. `edit` may change the stored
    tensors in place, under their names without the wrapper.
    """
    config = MODELS[name] | (overrides or {})
    tensors = copy.deepcopy(shared_tensors(name, json.dumps(config), mtp=True, dequantized=False))
    if edit:
        edit(tensors)
    outer_keys = {"quantization_config": layouts.FP8_CONFIG} if name in FP8_CONFIGS else {}
    return write(name, folder, config, tensors, outer_keys)


def dequantized_tensors(name: str, *, mtp: bool) -> Checkpoint:
    return shared_tensors(name, json.dumps(MODELS[name]), mtp=mtp, dequantized=True)


def build_dequantized(name: str, folder: Path) -> Path:
    """The same model in float32, without its drafter: what the oracle runs."""
    known_type = {"model_type": "deepseek_v3"} if family_of(name) == "kimi_k2" else {}
    return write(name, folder, MODELS[name] | known_type, dequantized_tensors(name, mtp=False), {})


def fingerprint(name: str) -> str:
    """Changes with the config or the weights, and so tells when recorded values are stale."""
    return digest_of(MODELS[name], dequantized_tensors(name, mtp=False))


def drafter_fingerprint(name: str) -> str:
    return digest_of(MODELS[name], dequantized_tensors(name, mtp=True))
