"""The tiny models and layouts that are held to transformers with CUDA, on the stand-in and on a card."""

from dataclasses import dataclass, replace

import tiny
import tiny_models
from oracle_checks import assert_close_to_transformers, assert_matches_transformers
from scoring import MODES
from tiny_configs import CONFIGS, FAMILIES

CUDA = ("--device", "cuda", "--kv-cache-memory", "16MiB", "--threads", "1")
TWO_AND_TWO = ("--data-parallel-size", "2", "--ffn-ranks", "2")
TWO_SHARDS = ("--tensor-parallel-size", "2", "--ffn-ranks", "1")
LAYOUTS = {
    "colocated": ("--ffn-ranks", "0"),
    "both": ("--ffn-ranks", "1"),
    "cpu-experts": ("--ffn-device", "cpu", "--ffn-ranks", "2", "--gpu-expert-memory", "0"),
    "resident-experts": ("--ffn-device", "cpu", "--ffn-ranks", "2", "--gpu-expert-memory", "300KiB"),
    "cpu-attention": ("--device", "cpu", "--ffn-device", "cuda"),
    "ucx": ("--transport", "ucx", "--ffn-ranks", "1", "--enforce-eager"),
    "tensor-parallel": (*TWO_SHARDS, "--stages", "2", "--max-num-batched-tokens", "50"),
    "nvshmem-2a2f": ("--transport", "nvshmem", *TWO_AND_TWO, "--stages", "2", "--stage-split", "request"),
    "nvshmem-small-window": ("--transport", "nvshmem", "--window-size", "128KiB"),
}


@dataclass(frozen=True)
class Case:
    model: str
    layout: str
    mode: str = "float32"

    def __str__(self):
        return f"{self.model}-{self.layout}-{self.mode}"

    @property
    def flags(self):
        return (*CUDA, *LAYOUTS[self.layout], *MODES[self.mode])

    def build(self, folder):
        if self.model not in CONFIGS:
            return tiny.build(self.model, folder)
        return tiny_models.build(self.model, folder, storage="F32" if self.mode == "float32" else "BF16")

    def check(self, server):
        """Returns the error of each log-probability."""
        assert any(rank["isa"].startswith("cuda:") for rank in server.get("/v1/cluster")["ranks"])
        if self.mode == "float32":
            return assert_matches_transformers(server, self.model)
        return assert_close_to_transformers(server, self.model, self.mode)


# float32 holds the logic to a tight tolerance, but uses no tensor cores.
FLOAT32_CASES = [
    *(Case(model, "both") for model in [*FAMILIES, "mixtral_awkward", "deepseek_v3_fp8", "deepseek_v32"]),
    *(Case("deepseek_v4_flash", layout) for layout in ("both", "cpu-experts")),
    *(Case("deepseek_v4", layout) for layout in ("cpu-experts", "tensor-parallel", "nvshmem-2a2f")),
    Case("deepseek_v4", "resident-experts"),
    Case("deepseek_v4_awkward", "colocated"),
    Case("deepseek_v2", "nvshmem-2a2f"),
    Case("qwen3_5_moe_awkward", "cpu-experts"),
    Case("qwen4_exp", "tensor-parallel"),
    Case("glm_moe_dsa", "colocated"),
    Case("glm5_next_awkward", "both"),
    Case("qwen3_moe", "cpu-attention"),
    Case("qwen3_moe", "ucx"),
    Case("qwen3_moe", "nvshmem-small-window"),
]
ROUNDED_CASES = [
    *(Case(model, "colocated", "default") for model in ["qwen3_moe", "mixtral_awkward", "deepseek_v32"]),
    Case("deepseek_v4_flash", "colocated", "default"),
    Case("deepseek_v4_flash", "both", "default"),
    *(Case(model, "colocated", "default") for model in ["qwen4_exp_fp8", "glm5_next_fp8"]),
    Case("qwen3_moe", "both", "float16"),
    Case("qwen3_moe", "cpu-experts", "int8"),
    Case("mixtral_awkward", "both", "int8"),
]
STAND_IN_CASES = FLOAT32_CASES + ROUNDED_CASES
# A card runs each in a moment, and so also takes every float32 case in bfloat16.
CARD_CASES = list(dict.fromkeys(STAND_IN_CASES + [replace(case, mode="default") for case in FLOAT32_CASES]))
