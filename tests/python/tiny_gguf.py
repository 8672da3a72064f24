"""Writes the tiny models as GGUF, with the keys that llama.cpp's converter gave them.

    file = tiny_gguf.build("qwen3_moe", tmp_path, parts=3)

The models in MIXED have a different type in each matrix. transformers runs them on the values that the `gguf`
package dequantises.
"""

import functools
import hashlib
import itertools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import tiny_deepseek
import tiny_deepseek_weights
import tiny_hybrid_weights
import tiny_hybrids
import tiny_models
from gguf import GGMLQuantizationType as Type
from gguf_conversion import Tensors, convert
from numpy.typing import NDArray
from tiny_configs import CONFIGS, Config
from tiny_deepseek_configs import V3
from tiny_hybrid_configs import QWEN4
from tiny_tokenizer import CHAT_TEMPLATE, SPECIAL_TOKENS, tokenizer_json

RECORD = Path(__file__).parent / "data" / "oracle" / "gguf_conversions.json"
FUSED_QKV, FUSED_EXPERTS = {"fuse_qkv": True}, {"fuse_gate_up_exps": True}
# With the converter's options. It cannot express some of the other tiny models, such as those with windows.
FLOAT_MODELS: dict[str, dict[str, bool]] = {
    "llama": {},
    "llama_384": {},
    "llama_650": FUSED_QKV,
    "llama_yarn_ramp": {},
    "granitemoe": {},
    "mixtral": {},
    "olmoe_defaults": {},
    "qwen3_moe": {},
    "deepseek_v2_lite": {},
    "deepseek_v2": {},
    "deepseek_v3": {},
    "deepseek_v32": {},
    "deepseek_v4_flash": {},
    "qwen3_5_moe": FUSED_QKV | FUSED_EXPERTS,
    "qwen4_exp": {},
    "glm_moe_dsa": {},
    "glm5_next": {},
    "kimi_k25": {},
}
WITH_DRAFTER = ["deepseek_v32", "qwen3_5_moe", "qwen4_exp", "glm_moe_dsa", "glm5_next"]

WIDE = {"hidden_size": 256, "num_hidden_layers": 2, "num_experts_per_tok": 2}
MIXED: dict[str, Config] = {
    "gguf_mixtral": CONFIGS["mixtral"] | WIDE | {"intermediate_size": 256, "num_local_experts": 3},
    "gguf_deepseek_v3": V3
    | WIDE
    | dict.fromkeys(["moe_intermediate_size", "q_lora_rank", "kv_lora_rank"], 256)
    | {"intermediate_size": 512, "qk_nope_head_dim": 32, "v_head_dim": 64}
    | {"n_routed_experts": 3, "n_group": 1, "topk_group": 1},
    "gguf_qwen4_exp": QWEN4
    | WIDE
    | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 64, "hc_lowrank": 32}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_value_head_dim": 128}
    | {"num_experts": 3, "ple_layer_ids": [1], "ple_embed_dim": 128},
}
MODELS: dict[str, dict[str, bool]] = FLOAT_MODELS | {name: {} for name in MIXED}

# In an order that puts unlike kinds side by side.
MIXED_TYPES = [
    Type[name]
    for name in """Q4_K Q8_0 IQ2_XS Q6_K Q4_1 IQ3_XXS Q2_K IQ4_NL BF16 Q5_K IQ2_XXS Q5_0 Q3_K MXFP4 IQ3_S Q5_1
    IQ4_XS F16 IQ2_S Q4_0""".split()  # noqa: SIM905
]
NEVER_QUANTIZED = re.compile(r"norm|ffn_gate_inp|conv1d|indexer\.[qk]_proj")  # as in llama.cpp
# Where a block has its float16 scale, and any minimum's, if not just the scale at its start.
SCALE_OFFSETS = {
    Type.Q2_K: (80, 82),
    Type.Q3_K: (108,),
    Type.Q4_K: (0, 2),
    Type.Q5_K: (0, 2),
    Type.Q6_K: (208,),
}


@dataclass(frozen=True)
class Blocks:
    """A tensor as its type stores it."""

    type: Type
    data: NDArray[Any]

    def values(self) -> NDArray[np.float32]:
        return gguf.dequantize(self.data, self.type)


@dataclass
class Contents:
    """A key is the names of its types, and then its value: ["ARRAY", "INT32", [1, 2]]."""

    keys: dict[str, list[Any]] = field(default_factory=dict)
    tensors: dict[str, NDArray[Any] | Blocks] = field(default_factory=dict)


def random_blocks(name: str, like: NDArray[Any], kind: Type) -> Blocks:
    """For the types that the `gguf` package cannot quantise to: random codes, scaled to the same spread."""
    shape = gguf.quant_shape_to_byte_shape(like.shape, kind)
    blocks = Blocks(kind, tiny_models.random_state(name).randint(0, 256, shape, np.uint8))
    by_block, offsets = blocks.data.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1]), SCALE_OFFSETS.get(kind, (0,))

    def scaled(*scales: float) -> NDArray[np.float64]:
        for offset, scale in zip(offsets, scales, strict=False):
            by_block[:, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
        return blocks.values().astype(np.float64)

    centring = -scaled(1, 0).mean() / scaled(0, 1).mean() if len(offsets) == 2 else 0
    scale = like.std(dtype=np.float64) / scaled(1, centring).std()
    scaled(scale, scale * centring)
    return blocks


def quantized(name: str, values: NDArray[Any], kind: Type) -> Blocks:
    try:
        return Blocks(kind, gguf.quantize(np.ascontiguousarray(values), kind))
    except NotImplementedError:
        return random_blocks(name, values, kind)


def mix_types(config: Config, source: Tensors) -> dict[str, Blocks]:
    """Quantises the converted matrices, and gives `source` their new values."""
    matrices = {name: values for name, values in source.items() if values.ndim > 1}
    ends = np.cumsum([values.size for values in matrices.values()])
    flat = np.concatenate([values.ravel() for values in matrices.values()])
    # The converter only moves a matrix's values, so converting their places shows where each came from.
    places = {
        name: np.arange(end - values.size, end).reshape(values.shape)
        for (name, values), end in zip(matrices.items(), ends, strict=True)
    }
    kinds, stored = itertools.cycle(MIXED_TYPES), {}
    for name, place in convert(config, source | places).items():
        if place.ndim > 1 and not NEVER_QUANTIZED.search(name):
            kind = next(kind for kind in kinds if place.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0)
            stored[name] = quantized(name, flat[place], kind)
            flat[place] = stored[name].values()
    source |= {name: flat[place] for name, place in places.items()}
    return stored


@functools.cache
def original(name: str) -> tuple[Config, Tensors, dict[str, Blocks]]:
    """The config, the tensors before conversion, and those of the GGUF that are not float32."""
    if name in MIXED:
        config = MIXED[name]
        if name == "gguf_mixtral":
            source: Tensors = tiny_models.weights(config)
        else:
            family = tiny_hybrid_weights if "qwen" in name else tiny_deepseek_weights
            source = family.weights(config, mtp="qwen" in name)
        return config, source, mix_types(config, source)
    if name in CONFIGS:
        return CONFIGS[name], tiny_models.weights(CONFIGS[name]), {}
    if name in tiny_hybrids.MODELS:
        config = tiny_hybrids.MODELS[name]
        stored = tiny_hybrids.dequantized_tensors(name, mtp=name in WITH_DRAFTER)
    else:
        model = tiny_deepseek.MODELS[name]
        config = model.config
        stored = tiny_deepseek.dequantized_tensors(config, model.layout, mtp=name in WITH_DRAFTER)
    source = {key: tensor.data for key, tensor in stored.items()}
    experts = convert(config, source) if name == "deepseek_v4_flash" else {}
    return (
        config,
        source,
        {key: quantized(key, experts[key], Type.MXFP4) for key in experts if "_exps" in key},
    )


def write_original(name: str, folder: Path, *, mtp: bool) -> Path:
    """One of MIXED as a Hugging Face checkpoint in float32."""
    config, source, _ = original(name)
    stored = {
        key: tiny_models.Stored("I64" if values.dtype == np.int64 else "F32", values)
        for key, values in source.items()
        if mtp or not key.startswith("mtp.")
    }
    return tiny_hybrids.write(name.removeprefix("gguf_"), folder, config, stored, {})


def converted_tensors(name: str) -> dict[str, NDArray[Any] | Blocks]:
    config, source, blocks = original(name)
    tensors = convert(config, source, **MODELS[name])
    return {
        key: values.astype(np.int32) if "tid2eid" in key else values for key, values in tensors.items()
    } | blocks


def fingerprint(tensors: dict[str, NDArray[Any] | Blocks]) -> str:
    """Of the names, shapes and values, whatever their types."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        values = tensor.values() if isinstance(tensor, Blocks) else tensor
        if name.endswith(("ssm_a", "rope_freqs.weight")):  # torch rounds these otherwise
            values = values.astype(np.float16)
        digest.update(f"{name} {values.shape}".encode() + (values.astype(np.float32) + 0).tobytes())
    return digest.hexdigest()[:16]


def recorded_conversion(name: str) -> Any:
    return json.loads(RECORD.read_text())[name]


def add_tokenizer(writer: gguf.GGUFWriter, vocab_size: int) -> None:
    model = tokenizer_json(vocab_size)["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(list(model["vocab"]))
    kinds = gguf.TokenType
    writer.add_token_types(
        [kinds.CONTROL if text in SPECIAL_TOKENS else kinds.NORMAL for text in model["vocab"]]
    )
    writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(1)
    writer.add_chat_template(CHAT_TEMPLATE)


def build(
    name: str, folder: Path, *, parts: int = 1, edit: Callable[[Contents], object] | None = None
) -> Path:
    """Returns the file, or the first of the set, which has no tensors. `edit` may change the contents."""
    contents = Contents(recorded_conversion(name)["keys"], converted_tensors(name))
    if edit:
        edit(contents)
    folder.mkdir(parents=True, exist_ok=True)
    per_part = -(-len(contents.tensors) // (parts - 1)) if parts > 1 else 0
    architecture = contents.keys.pop("general.architecture")[-1]
    writer = gguf.GGUFWriter(None, architecture, split_max_tensors=per_part, small_first_shard=parts > 1)
    for key, (*types, value) in contents.keys.items():
        writer.add_key_value(key, value, *(gguf.GGUFValueType[kind] for kind in types))
    add_tokenizer(writer, original(name)[0]["vocab_size"])
    for key, tensor in contents.tensors.items():
        if isinstance(tensor, Blocks):
            writer.add_tensor(key, tensor.data, raw_dtype=tensor.type)
        else:
            writer.add_tensor(key, np.ascontiguousarray(tensor))
    path = folder / f"{name}.gguf"
    writer.write_header_to_file(path)
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]
