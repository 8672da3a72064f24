"""Writes tiny Hugging Face checkpoints from seeds, with NumPy alone.

    folder = tiny_models.build("qwen3_moe", tmp_path, storage="BF16", shards=3)

tiny_configs.py names them. tools/oracle records in data/oracle/ what transformers makes of each.
"""

import functools
import hashlib
import json
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tiny_configs import CONFIGS, DEFAULT_EXPERTS, DEFAULT_KV_HEADS, Config
from tiny_tokenizer import SPECIAL_TOKENS, TOKENIZER_CONFIG, tokenizer_json

Array = NDArray[np.float32]
Weights = dict[str, Array]
Shapes = Iterator[tuple[str, tuple[int, ...]]]

STORAGE_TYPES = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}
RESIDUAL_STD = 0.03  # small enough for rms_norm_eps to matter
LOGIT_STD = 3.0
WRITES_RESIDUAL = ("o_proj", "down_proj", "w2", "output_linear")


def random_state(label: str) -> np.random.RandomState:
    """The legacy generator, because only its streams are the same in every NumPy."""
    return np.random.RandomState(zlib.crc32(label.encode()))


def prompt(length: int, seed: int = 0) -> list[int]:
    """Ordinary token ids that every tiny model has."""
    end = min(config["vocab_size"] for config in CONFIGS.values())
    return [int(i) for i in random_state(f"prompt {length} {seed}").randint(len(SPECIAL_TOKENS), end, length)]


def linear(name: str, rows: int, columns: int, bias: bool = False) -> Shapes:
    yield f"{name}.weight", (rows, columns)
    if bias:
        yield f"{name}.bias", (rows,)


def head_dim(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def attention_shapes(config: Config) -> Shapes:
    family, hidden, heads = config["model_type"], config["hidden_size"], config["num_attention_heads"]
    q_width = heads * head_dim(config)
    kv_heads = config.get("num_key_value_heads") or DEFAULT_KV_HEADS.get(family) or heads
    kv_width = kv_heads * head_dim(config)
    bias = config.get("attention_bias", False)
    for name, width in ("q", q_width), ("k", kv_width), ("v", kv_width):
        yield from linear(f"self_attn.{name}_proj", width, hidden, bias)
        if name != "v" and family in ("qwen3_moe", "olmoe"):
            yield f"self_attn.{name}_norm.weight", (width if family == "olmoe" else head_dim(config),)
    yield from linear("self_attn.o_proj", hidden, q_width, bias)


def mlp_shapes(prefix: str, width: int, config: Config) -> Shapes:
    hidden, bias = config["hidden_size"], config.get("mlp_bias", False)
    is_mixtral = config["model_type"] == "mixtral"
    gate, up, down = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
    yield from linear(f"{prefix}.{gate}", width, hidden, bias)
    yield from linear(f"{prefix}.{up}", width, hidden, bias)
    yield from linear(f"{prefix}.{down}", hidden, width, bias)


def ffn_shapes(config: Config, layer: int) -> Shapes:
    family, hidden, width = config["model_type"], config["hidden_size"], config["intermediate_size"]
    experts = config.get("num_experts", config.get("num_local_experts", DEFAULT_EXPERTS[family]))
    is_skipped = (layer + 1) % config.get("decoder_sparse_step", 1) != 0
    if not experts or is_skipped or layer in config.get("mlp_only_layers", []):
        yield from mlp_shapes("mlp", width, config)
    elif family == "granitemoe":
        yield from linear("block_sparse_moe.router.layer", experts, hidden)
        yield "block_sparse_moe.input_linear.weight", (experts, 2 * width, hidden)
        yield "block_sparse_moe.output_linear.weight", (experts, hidden, width)
    else:
        block = "block_sparse_moe" if family == "mixtral" else "mlp"
        yield from linear(f"{block}.gate", experts, hidden)
        for i in range(experts):
            yield from mlp_shapes(
                f"{block}.experts.{i}", config.get("moe_intermediate_size") or width, config
            )


def tensor_shapes(config: Config) -> Shapes:
    vocab, hidden = config["vocab_size"], config["hidden_size"]
    yield "model.embed_tokens.weight", (vocab, hidden)
    for layer in range(config["num_hidden_layers"]):
        norms = [(f"{place}_layernorm.weight", (hidden,)) for place in ("input", "post_attention")]
        for name, shape in (*norms, *attention_shapes(config), *ffn_shapes(config, layer)):
            yield f"model.layers.{layer}.{name}", shape
    yield "model.norm.weight", (hidden,)
    if not config.get("tie_word_embeddings", False):
        yield "lm_head.weight", (vocab, hidden)


def draw(name: str, shape: tuple[int, ...], config: Config) -> Any:
    """Scaled so that the embedding, attention and the experts all weigh on the logits."""
    rng = random_state(name)
    normal = rng.standard_normal(shape)
    embedding_std = RESIDUAL_STD / config.get("embedding_multiplier", 1)
    module, kind = name.split(".")[-2:]
    if module in ("embed_tokens", "lm_head"):
        return embedding_std * normal
    if name == "model.norm.weight":
        # Random signs stop a tied head from predicting the token it was given.
        gain = LOGIT_STD * config.get("logits_scaling", 1) / (embedding_std * shape[0] ** 0.5)
        return gain * (1 + 0.2 * normal) * rng.choice([-1, 1], shape)
    if module.endswith("norm"):
        return 1 + 0.2 * normal
    gain = RESIDUAL_STD / config.get("residual_multiplier", 1) if module in WRITES_RESIDUAL else 1
    if module == "q_proj" and config["model_type"] == "granitemoe":
        gain = head_dim(config) ** -0.5 / config.get("attention_multiplier", 1)
    return gain * normal * (0.3 if kind == "bias" else shape[-1] ** -0.5)


def exact_in_every_storage(values: Any) -> Array:
    """Cuts to bfloat16's precision, then to float16's range."""
    bits = np.asarray(values, np.float32).view(np.uint32) & np.uint32(0xFFFF0000)
    return bits.view(np.float32).astype(np.float16).astype(np.float32)


@functools.lru_cache(maxsize=32)
def shared_weights(config_json: str) -> Weights:
    """Cached, because generating a model's weights takes as long as starting its server."""
    config = json.loads(config_json)
    return {name: exact_in_every_storage(draw(name, shape, config)) for name, shape in tensor_shapes(config)}


def weights(config: Config) -> Weights:
    """A copy that the caller may change."""
    return {name: values.copy() for name, values in shared_weights(json.dumps(config)).items()}


def fingerprint(name: str) -> str:
    """Changes with the config or the weights, and so tells when recorded values are stale."""
    digest = hashlib.sha256(json.dumps(CONFIGS[name], sort_keys=True).encode())
    for values in weights(CONFIGS[name]).values():
        digest.update(values.tobytes())
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Stored:
    """A tensor as a file holds it. Types that NumPy lacks are kept as unsigned integers."""

    dtype: str
    data: NDArray[Any]


Tensors = Mapping[str, Array | Stored]


def encode(values: Array, storage: str) -> Stored:
    if storage == "BF16":
        return Stored(storage, (values.view(np.uint32) >> 16).astype("<u2"))
    return Stored(storage, values.astype(STORAGE_TYPES[storage]))


def write_safetensors(path: Path, tensors: Tensors, storage: str = "F32") -> int:
    """Returns the size of the data. The safetensors package cannot write bfloat16 from NumPy."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name, values in tensors.items():
        stored = values if isinstance(values, Stored) else encode(values, storage)
        start = len(data)
        data += stored.data.tobytes()
        header[name] = {"dtype": stored.dtype, "shape": stored.data.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return len(data)


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def update_json(path: Path, keys: Config) -> None:
    write_json(path, json.loads(path.read_bytes()) | keys)


def write_shards(folder: Path, tensors: Tensors, storage: str, shards: int, stem: str) -> None:
    """Deals the tensors out in turn, so that even one expert's are in different files."""
    weight_map: dict[str, str] = {}
    total_size = 0
    for shard in range(shards):
        file = f"{stem}-{shard + 1:05}-of-{shards:05}.safetensors"
        part = dict(list(tensors.items())[shard::shards])
        total_size += write_safetensors(folder / file, part, storage)
        weight_map |= dict.fromkeys(part, file)
    index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
    write_json(folder / f"{stem}.safetensors.index.json", index)


def write_checkpoint(
    folder: Path, config: Config, tensors: Tensors, storage: str, shards: int, stem: str = "model"
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    dtype_key = "dtype" if "rope_parameters" in config else "torch_dtype"
    write_json(folder / "config.json", config | {dtype_key: STORAGE_TYPES[storage]})
    write_json(folder / "generation_config.json", {"bos_token_id": 0, "eos_token_id": config["eos_token_id"]})
    write_json(folder / "tokenizer.json", tokenizer_json(config["vocab_size"]))
    write_json(folder / "tokenizer_config.json", TOKENIZER_CONFIG)
    if shards == 1:
        write_safetensors(folder / f"{stem}.safetensors", tensors, storage)
    else:
        write_shards(folder, tensors, storage, shards, stem)


def build(
    name: str,
    folder: Path,
    *,
    storage: str = "F32",
    shards: int = 1,
    overrides: Config | None = None,
    edit: Callable[[Weights], object] | None = None,
) -> Path:
    """Writes model `name` into `folder`, and returns that.

    `overrides` changes the config, and the weights follow it. `edit` may change the weights in place.
    """
    config = CONFIGS[name] | (overrides or {})
    tensors = weights(config)
    if edit:
        edit(tensors)
    write_checkpoint(folder, config, tensors, storage, shards)
    return folder
