"""DeepSeek-V4's other config spellings and tensor names. tools/oracle checks those of transformers."""

import re
from collections.abc import Callable

import numpy as np
from tiny_configs import Config
from tiny_deepseek_configs import without
from tiny_models import Stored

Checkpoint = dict[str, Stored]

LAYER_TYPES = {0: "sliding_attention", 4: "compressed_sparse_attention", 128: "heavily_compressed_attention"}

SAVED_NAMES = {
    r"^embed\.": "embed_tokens.",
    r"^hc_head_": "hc_head.hc_",
    r"\.attn\.kv_norm\.": ".attn.norm.",
    r"^(?!head\.)": "model.",
}
MODULE_NAMES = {
    r"^embed\.": "embed_tokens.",
    r"^hc_head_": "hc_head.hc_",
    r"^(?!head\.)": "model.",
    r"^head\.": "lm_head.",
    r"\.hc_(attn|ffn)_": r".\1_hc.",
    r"\.attn_norm\.": ".input_layernorm.",
    r"\.ffn_norm\.": ".post_attention_layernorm.",
    r"\.attn\.": ".self_attn.",
    r"\.ffn\.": ".mlp.",
    r"\.attn_sink": ".sinks",
    r"\.q_norm\.": ".q_a_norm.",
    r"\.compressor\.norm\.": ".compressor.kv_norm.",
    r"\.indexer\.(compressor\.)?": ".compressor.indexer.",
    r"\.weights_proj\.": ".scorer.weights_proj.",
    r"\.w(q_a|q_b|kv|gate|o_a|o_b)\.": r".\1_proj.",
    r"\.ape": ".position_bias",
    r"\.gate\.bias": ".gate.e_score_correction_bias",
    r"\.w1\.": ".gate_proj.",
    r"\.w3\.": ".up_proj.",
    r"\.w2\.": ".down_proj.",
}


def transformers_spelling(config: Config) -> Config:
    layers = range(config["num_hidden_layers"])
    rotary = {"partial_rotary_factor": config["qk_rope_head_dim"] / config["head_dim"]}
    yarn = {"rope_type": "yarn", "rope_theta": config["compress_rope_theta"], "attention_factor": 1.0}
    return (
        without(config, "compress_ratios", "num_hash_layers", "rope_scaling")
        | rotary
        | {
            "layer_types": [LAYER_TYPES[config["compress_ratios"][layer]] for layer in layers],
            "compress_rates": {kind: ratio for ratio, kind in LAYER_TYPES.items() if ratio},
            "mlp_layer_types": [
                "hash_moe" if layer < config["num_hash_layers"] else "moe" for layer in layers
            ],
            "rope_parameters": {
                "main": {"rope_type": "default", "rope_theta": config["rope_theta"]} | rotary,
                "compress": config["rope_scaling"] | yarn | rotary,
            },
            "mlp_bias": False,
            "output_router_logits": False,
            "pad_token_id": None,
            "router_aux_loss_coef": 0.001,
            "router_jitter_noise": 0.0,
        }
    )


def npu_spelling(config: Config) -> Config:
    return without(config, "sliding_window") | {
        "compress_ratios": [ratio or 1 for ratio in config["compress_ratios"]],
        "sliding_window_size": config["sliding_window"],
        "n_activated_experts": config["num_experts_per_tok"],
        "moe_layer_freq": 1,
        "first_k_dense_replace": 0,
    }


def renamed(name: str, rules: dict[str, str]) -> str:
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def resaved(tensors: Checkpoint, rules: dict[str, str]) -> Checkpoint:
    """transformers never loads the MTP layer, and so does not save it."""
    return {renamed(name, rules): tensor for name, tensor in tensors.items() if not name.startswith("mtp.")}


def stacked(tensors: Checkpoint) -> Checkpoint:
    tensors = resaved(tensors, MODULE_NAMES)
    for block in [name.removesuffix(".gate.weight") for name in tensors if name.endswith(".gate.weight")]:
        experts = range(len(tensors[f"{block}.gate.weight"].data))
        dtype = tensors[f"{block}.experts.0.up_proj.weight"].dtype
        gates, ups, downs = (
            np.stack([tensors.pop(f"{block}.experts.{i}.{part}_proj.weight").data for i in experts])
            for part in ("gate", "up", "down")
        )
        tensors[f"{block}.experts.gate_up_proj"] = Stored(dtype, np.concatenate([gates, ups], axis=1))
        tensors[f"{block}.experts.down_proj"] = Stored(dtype, downs)
    return tensors


SPELLINGS: dict[str, Callable[[Config], Config]] = {
    "official": dict,
    "transformers": transformers_spelling,
    "npu": npu_spelling,
}
NAMINGS: dict[str, Callable[[Checkpoint], Checkpoint]] = {
    "official": dict,
    "saved": lambda tensors: resaved(tensors, SAVED_NAMES),  # by save_pretrained()
    "stacked": stacked,  # by save_pretrained(save_original_format=False)
}
