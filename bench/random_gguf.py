"""Writes a Qwen3-MoE or Qwen3.5 model of random weights as GGUF version 3, for llama.cpp and its forks."""

import math
import random
import struct
import sys
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

from work import Shape

F32, Q8_0, MXFP4 = 0, 8, 39
BLOCK_VALUES = 32
BLOCK_BYTES = {F32: 4 * BLOCK_VALUES, Q8_0: 2 + BLOCK_VALUES, MXFP4: 1 + BLOCK_VALUES // 2}
ALIGNMENT = 32
CONVOLUTION_WIDTH = 4
SPECIAL_AND_BYTE_TOKENS = 259

Value = str | int | float | list[str] | list[int]


@dataclass(frozen=True)
class Tensor:
    name: str
    extents: tuple[int, ...]  # the inputs first
    kind: int
    deviation: float = 0
    mean: float = 0
    suffix: str = ".weight"

    @property
    def blocks(self) -> int:
        return math.prod(self.extents) // BLOCK_VALUES

    @property
    def size(self) -> int:
        return math.prod(self.extents) * BLOCK_BYTES[self.kind] // BLOCK_VALUES

    def draw(self, generator: random.Random) -> bytes | bytearray:
        if self.kind == F32:
            values = [generator.gauss(self.mean, self.deviation) for _ in range(math.prod(self.extents))]
            return struct.pack(f"<{len(values)}f", *values)
        size = BLOCK_BYTES[self.kind]
        data = bytearray()
        for first in range(0, self.blocks, 1 << 20):
            data += generator.randbytes(min(1 << 20, self.blocks - first) * size)
        if self.kind == Q8_0:
            data = data.replace(b"\x80", b"\0")  # -128 would give every weight a bias
            scale = struct.pack("<e", self.deviation / 73.5)
        else:
            scale = bytes([127 + round(math.log2(self.deviation / 2.93))])
        for index, byte in enumerate(scale):
            data[index::size] = bytes([byte]) * self.blocks
        return data


def matrix(name: str, *extents: int, kind: int = Q8_0, gain: float = 1) -> Tensor:
    return Tensor(name, extents, kind, gain / math.sqrt(extents[0]))


def attention_of(shape: Shape, block: str) -> Iterator[Tensor]:
    for norm in ("attn_q_norm", "attn_k_norm"):
        yield Tensor(block + norm, (shape.head_dim,), F32, mean=1)
    yield matrix(block + "attn_q", shape.hidden, (2 if shape.is_hybrid else 1) * shape.query_cols)
    yield matrix(block + "attn_k", shape.hidden, shape.key_cols)
    yield matrix(block + "attn_v", shape.hidden, shape.key_cols)
    yield matrix(block + "attn_output", shape.query_cols, shape.hidden, gain=0.3)


def delta_net_of(shape: Shape, block: str) -> Iterator[Tensor]:
    yield matrix(block + "attn_qkv", shape.hidden, shape.delta_channels)
    yield matrix(block + "attn_gate", shape.hidden, shape.delta_cols)
    yield matrix(block + "ssm_conv1d", CONVOLUTION_WIDTH, shape.delta_channels, kind=F32)
    yield Tensor(block + "ssm_dt", (shape.delta_heads,), F32, suffix=".bias")
    yield Tensor(block + "ssm_a", (shape.delta_heads,), F32, mean=-math.e, suffix="")
    yield matrix(block + "ssm_beta", shape.hidden, shape.delta_heads)
    yield matrix(block + "ssm_alpha", shape.hidden, shape.delta_heads)
    yield Tensor(block + "ssm_norm", (shape.delta_dim,), F32, mean=1)
    yield matrix(block + "ssm_out", shape.delta_cols, shape.hidden, gain=0.3)


def tensors_of(shape: Shape, expert_kind: int) -> Iterator[Tensor]:
    """With the spreads of `--load-format dummy`, under which tokens choose different experts."""
    hidden, width = shape.hidden, shape.expert_width
    yield Tensor("token_embd", (hidden, shape.vocabulary), Q8_0, deviation=1)
    yield Tensor("output_norm", (hidden,), F32, mean=1)
    yield matrix("output", hidden, shape.vocabulary)
    for layer in range(shape.layers):
        block = f"blk.{layer}."
        for norm in ("attn_norm", "post_attention_norm" if shape.is_hybrid else "ffn_norm"):
            yield Tensor(block + norm, (hidden,), F32, mean=1)
        yield from (delta_net_of if (layer + 1) % shape.attention_interval else attention_of)(shape, block)
        if shape.shared_width:
            yield matrix(block + "ffn_gate_inp_shexp", hidden, kind=F32)
            yield matrix(block + "ffn_gate_shexp", hidden, shape.shared_width, kind=expert_kind)
            yield matrix(block + "ffn_up_shexp", hidden, shape.shared_width, kind=expert_kind)
            yield matrix(block + "ffn_down_shexp", shape.shared_width, hidden, kind=expert_kind)
        yield matrix(block + "ffn_gate_inp", hidden, shape.experts, kind=F32)
        yield matrix(block + "ffn_gate_exps", hidden, width, shape.experts, kind=expert_kind)
        yield matrix(block + "ffn_up_exps", hidden, width, shape.experts, kind=expert_kind)
        yield matrix(block + "ffn_down_exps", width, hidden, shape.experts, kind=expert_kind)


def vocabulary_of(size: int) -> dict[str, Value]:
    """llama-server spells every token that it draws, and insists on tokens for the bytes."""
    unknown, control, byte, plain = 2, 3, 6, 1
    kinds = {"<unk>": unknown, "<s>": control, "</s>": control}
    kinds |= {f"<0x{value:02X}>": byte for value in range(256)}
    kinds |= {f"▁w{index}": plain for index in range(size)}
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": list(kinds)[:size],
        "tokenizer.ggml.token_type": list(kinds.values())[:size],
    }


def architecture_of(shape: Shape) -> str:
    return "qwen35moe" if shape.is_hybrid else "qwen3moe"


def metadata_of(shape: Shape) -> dict[str, Value]:
    keys: dict[str, Value] = {
        "vocab_size": shape.vocabulary,
        "block_count": shape.layers,
        "context_length": 40960,
        "embedding_length": shape.hidden,
        "feed_forward_length": shape.top_k * shape.expert_width,
        "expert_count": shape.experts,
        "expert_used_count": shape.top_k,
        "expert_feed_forward_length": shape.expert_width,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_dim,
        "attention.value_length": shape.head_dim,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
    }
    if shape.is_hybrid:
        keys |= {
            "expert_shared_feed_forward_length": shape.shared_width,
            "full_attention_interval": shape.attention_interval,
            "rope.dimension_count": shape.head_dim // 4,
            "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": CONVOLUTION_WIDTH,
            "ssm.inner_size": shape.delta_cols,
            "ssm.state_size": shape.delta_dim,
            "ssm.time_step_rank": shape.delta_heads,
            "ssm.group_count": shape.delta_key_heads,
        }
    architecture = architecture_of(shape)
    own = {f"{architecture}.{key}": value for key, value in keys.items()}
    return {"general.architecture": architecture, **vocabulary_of(shape.vocabulary), **own}


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value.encode())) + value.encode()


def typed(value: Value) -> bytes:
    if isinstance(value, list):
        items = (text(item) if isinstance(item, str) else struct.pack("<i", item) for item in value)
        return struct.pack("<IIQ", 9, 8 if isinstance(value[0], str) else 5, len(value)) + b"".join(items)
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


def write_gguf(path: Path, shape: Shape, quantization: str) -> None:
    """As with Cleave's `--quantization mxfp4`, only the experts are ever in four bits."""
    tensors = list(tensors_of(shape, {"int8": Q8_0, "mxfp4": MXFP4}[quantization]))
    if odd := next(
        (tensor for tensor in tensors if tensor.kind != F32 and tensor.extents[0] % BLOCK_VALUES), None
    ):
        raise SystemExit(f"error: GGUF needs multiples of {BLOCK_VALUES} inputs, unlike those of {odd.name}")
    metadata = metadata_of(shape)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    header += b"".join(text(key) + typed(value) for key, value in metadata.items())
    offset = 0
    for tensor in tensors:
        rank = len(tensor.extents)
        header += text(tensor.name + tensor.suffix)
        header += struct.pack(f"<I{rank}QIQ", rank, *tensor.extents, tensor.kind, offset)
        offset += tensor.size
        offset += -offset % ALIGNMENT

    generator = random.Random(0)
    unfinished = path.with_suffix(".part")
    with unfinished.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        for tensor in tensors:
            file.write(tensor.draw(generator))
            file.write(bytes(-file.tell() % ALIGNMENT))
    unfinished.replace(path)


def gguf_for(folder: Path, shape: Shape, quantization: str) -> Path:
    path = folder / f"{architecture_of(shape)}-{'-'.join(map(str, astuple(shape)))}-{quantization}.gguf"
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        write_gguf(path, shape, quantization)
    return path
