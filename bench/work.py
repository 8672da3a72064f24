"""The arithmetic and the reading that a Qwen3-MoE or Qwen3.5 model cannot do without."""

import json
from dataclasses import dataclass
from pathlib import Path

from measuring import Figures

BYTES_PER_EXPERT_WEIGHT = {"int8": 1, "mxfp4": 17 / 32}
HYBRID_KEYS = {
    "shared_width": "shared_expert_intermediate_size",
    "attention_interval": "full_attention_interval",
    "delta_heads": "linear_num_value_heads",
    "delta_key_heads": "linear_num_key_heads",
    "delta_dim": "linear_key_head_dim",
}


@dataclass(frozen=True)
class Work:
    int8_operations: float
    float_operations: float
    bytes_read: float

    def seconds_at(self, limits: Figures) -> float:
        """At best, with each operation at the peak of its own type."""
        arithmetic = self.int8_operations / limits["int8"] + self.float_operations / limits["bfloat16"]
        return max(arithmetic, self.bytes_read / limits["read"])


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    experts: int
    top_k: int
    expert_width: int
    vocabulary: int
    # Qwen3.5's.
    shared_width: int = 0
    attention_interval: int = 1  # the other layers have Gated DeltaNet
    delta_heads: int = 0
    delta_key_heads: int = 0
    delta_dim: int = 0

    @classmethod
    def of(cls, model: Path) -> "Shape":
        path = model / "config.json"
        try:
            config = json.loads(path.read_text(encoding="utf-8"))
            if (family := config["model_type"]) not in ("qwen3_moe", "qwen3_5_moe"):
                raise SystemExit(f"error: {path} is of a {family} model, not qwen3_moe or qwen3_5_moe")
            return cls(
                layers=config["num_hidden_layers"],
                hidden=config["hidden_size"],
                heads=config["num_attention_heads"],
                kv_heads=config["num_key_value_heads"],
                head_dim=config["head_dim"],
                experts=config.get("num_experts") or config["num_local_experts"],
                top_k=config["num_experts_per_tok"],
                expert_width=config["moe_intermediate_size"],
                vocabulary=config["vocab_size"],
                **{field: config[key] for field, key in HYBRID_KEYS.items() if family == "qwen3_5_moe"},
            )
        except KeyError as key:
            raise SystemExit(f"error: {path} has no {key}") from None
        except (OSError, ValueError) as error:
            raise SystemExit(f"error: cannot read {path}: {error}") from None

    @property
    def query_cols(self) -> int:
        return self.heads * self.head_dim

    @property
    def key_cols(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def is_hybrid(self) -> bool:
        return self.delta_heads > 0

    @property
    def attention_layers(self) -> int:
        return self.layers // self.attention_interval

    @property
    def delta_cols(self) -> int:
        return self.delta_heads * self.delta_dim

    @property
    def delta_channels(self) -> int:
        return 2 * self.delta_key_heads * self.delta_dim + self.delta_cols

    @property
    def dense_weights(self) -> int:
        """Of all layers: attention's, and the shared experts'."""
        attention = (3 if self.is_hybrid else 2) * self.query_cols + 2 * self.key_cols
        delta = self.delta_channels + 2 * (self.delta_cols + self.delta_heads)
        mixers = self.attention_layers * attention + (self.layers - self.attention_layers) * delta
        return self.hidden * (mixers + self.layers * 3 * self.shared_width)

    @property
    def state_values(self) -> int:
        return (self.layers - self.attention_layers) * self.delta_cols * self.delta_dim

    def prefill(self, tokens: int) -> Work:
        """Of one prompt. The last layer only projects, as no logits are wanted but the last token's."""
        whole_layers = self.layers - 1
        skipped = self.hidden * (self.query_cols + 3 * self.shared_width)
        products = (
            self.dense_weights - skipped + whole_layers * self.hidden * 3 * self.top_k * self.expert_width
        )
        attention = (self.attention_layers - 1) * self.query_cols * (tokens + 1)
        floats = whole_layers * self.hidden * self.experts + attention + 4 * self.state_values
        return Work(2 * tokens * products, 2 * tokens * floats, 0)

    def decode(self, sequences: int, context: int, quantization: str) -> Work:
        """Of one step, with evenly spread routes."""
        dense = self.dense_weights + self.vocabulary * self.hidden
        expert = self.layers * 3 * self.hidden * self.expert_width
        experts_used = self.experts * (1 - (1 - self.top_k / self.experts) ** sequences)
        gates = self.layers * self.hidden * self.experts
        cache = sequences * 2 * (self.attention_layers * context * self.key_cols + self.state_values)
        attention = self.attention_layers * 2 * self.query_cols * context
        return Work(
            2 * sequences * (dense + self.top_k * expert),
            2 * sequences * (gates + attention + 4 * self.state_values),
            dense + experts_used * expert * BYTES_PER_EXPERT_WEIGHT[quantization] + 2 * (gates + cache),
        )
