"""What llama.cpp's converter does to tensors, with NumPy alone. `tools/oracle --gguf` records a fingerprint
of the real converter's files, and the tests hold this to it."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tiny_configs import Config

Tensors = dict[str, NDArray[Any]]

# Each pattern is replaced in turn, in a name without its layer's prefix.
QWEN_DRAFTER_NAMES = {
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    r"^fc\.": "eh_proj.",
    r"^norm\.": "shared_head.norm.",
    "hyper_connection_mixer": "nextn.hc_head",
}
OUTER_NAMES = {
    r"^(model\.embed_tokens|embed)\.": "token_embd.",
    r"^(model\.)?norm\.": "output_norm.",
    r"^(lm_)?head\.": "output.",
    r"^model\.hyper_connection_mixer|^hc_head": "output_hc",
}
LAYER_NAMES = {
    r"^(enorm|hnorm|eh_proj|embed_tokens)": r"nextn.\1",
    r"^shared_head\.": "nextn.shared_head_",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "attn_hyper_connection": "hc_attn",
    "mlp_hyper_connection": "hc_ffn",
    r"^ple\.(key|value)_proj": r"ple_\1",
    r"^ple\.": "ple_",
    # FFNs
    r"^(block_sparse_moe|ffn)\.": "mlp.",
    r"\.w1\.": ".gate_proj.",
    r"\.w3\.": ".up_proj.",
    r"\.w2\.": ".down_proj.",
    r"^mlp\.gate\.(e_score_correction_)?bias": "exp_probs_b.bias",
    r"^mlp\.gate\.tid2eid": "ffn_gate_tid2eid",
    r"^mlp\.(gate|router\.layer)\.": "ffn_gate_inp.",
    r"^mlp\.shared_expert_gate": "ffn_gate_inp_shexp",
    r"^mlp\.shared_experts?\.(\w+)_proj": r"ffn_\1_shexp",
    r"^mlp\.(input_linear|experts\.gate_up_proj)": "ffn_gate_up_exps",
    r"^mlp\.output_linear": "ffn_down_exps",
    r"^mlp\.experts\.(\d+\.)?(\w+)_proj": r"\1ffn_\2_exps",
    r"^mlp\.(\w+)_proj": r"ffn_\1",
    # Indexers and compressors
    r"^(self_attn|linear_attn|attn)\.": "attn.",
    r"^attn\.indexer\.(compressor\.|index_kpool_compress_)w?": "indexer_compressor_",
    r"^attn\.compressor\.w?": "attn_compressor_",
    r"^attn\.indexer\.w([qk])": r"indexer.attn_\1",
    r"^attn\.indexer\.weights_proj": "indexer.proj",
    r"^attn\.indexer\.(\w)_(layer)?norm": r"indexer.\1_norm",
    r"^attn\.indexer\.index_": "indexer.",
    # The delta rule
    r"^attn\.in_proj_qkv": "attn_qkv",
    r"^attn\.in_proj_z": "attn_gate",
    r"^attn\.(in_proj_b|b_proj)": "ssm_beta",
    r"^attn\.in_proj_a": "ssm_alpha",
    r"^attn\.conv1d": "ssm_conv1d",
    r"^attn\.(\w)_conv1d": r"ssm_conv1d_\1",
    r"^attn\.([fg]_[ab])_proj": r"ssm_\1",
    r"^attn\.A_log": "ssm_a",
    r"^attn\.dt_bias": "ssm_dt.bias",
    r"^attn\.(o_)?norm": "ssm_norm",
    r"^attn\.out_proj": "ssm_out",
    # Attention
    r"^attn\.o_proj": "attn_output",
    r"^attn\.wo_": "attn_output_",
    r"^attn\.attn_sink": "attn_sinks",
    r"^attn\.kv_norm": "attn_kv_a_norm",
    "_proj_with_mqa": "_mqa",
    "_layernorm": "_norm",
    r"^attn\.(\w+)_proj": r"attn_\1",
    r"^attn\.w?": "attn_",
}
INNER_NAMES = {r"\.hc_norm": "_norm", r"\.input_mix_weight_": "_", r"\.block_inject_weight": "_inject"}
QWEN4_FUSIONS = {
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "hc_attn_down_inject": ("hc_attn_down", "hc_attn_inject"),
    "hc_ffn_down_inject": ("hc_ffn_down", "hc_ffn_inject"),
}


def respelled(name: str, patterns: dict[str, str]) -> str:
    for pattern, replacement in patterns.items():
        name = re.sub(pattern, replacement, name)
    return name


def gguf_name(name: str, config: Config) -> str:
    family, drafter = config["model_type"], f"layers.{config['num_hidden_layers']}."
    if name.startswith("mtp."):
        rest = name.removeprefix("mtp.")
        name = (
            rest.replace("layers.0.", drafter)
            if "layers" in rest
            else drafter + respelled(rest, QWEN_DRAFTER_NAMES)
        )
    if match := re.fullmatch(r"(?:model\.)?layers\.(\d+)\.(.*)", name):
        name = f"blk.{match[1]}.{respelled(match[2], LAYER_NAMES)}"
    name = respelled(name, OUTER_NAMES | INNER_NAMES)
    if family.startswith("qwen3_5"):
        name = name.replace("ffn_norm", "post_attention_norm")
    if family == "deepseek_v4":
        name = name.replace("attn_q_norm", "attn_q_a_norm")
    return name if name.endswith((".weight", ".bias", "ssm_a")) else f"{name}.weight"


def join(tensors: Tensors, fused: str, parts: tuple[str, ...], axis: int = 0) -> None:
    for name in [name for name in tensors if f".{parts[0]}." in name]:
        pieces = [tensors.pop(name.replace(parts[0], part)) for part in parts]
        tensors[name.replace(parts[0], fused)] = np.concatenate(pieces, axis)


def split(tensors: Tensors, fused: str, parts: tuple[str, str], first_rows: int) -> None:
    for name in [name for name in tensors if f".{fused}." in name]:
        for part, values in zip(parts, np.split(tensors.pop(name), [first_rows], -2), strict=True):
            tensors[name.replace(fused, part)] = values


def stack_experts(tensors: Tensors) -> None:
    stacks: dict[str, Tensors] = {}
    for name in list(tensors):
        if match := re.fullmatch(r"(blk\.\d+\.)(\d+)\.(.*)", name):
            stacks.setdefault(match[1] + match[3], {})[match[2]] = tensors.pop(name)
    for name, experts in stacks.items():
        tensors[name] = np.stack([experts[str(expert)] for expert in range(len(experts))])


def swap_runs(values: NDArray[Any], *shape: int) -> NDArray[Any]:
    """Takes the rows as an array of this shape, and swaps its last two axes."""
    return values.reshape(*shape, -1).swapaxes(-2, -3).reshape(values.shape)


def interleave_rotary_pairs(tensors: Tensors, config: Config) -> None:
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    for name, values in tensors.items():
        if re.search(r"\.attn_[qk]\.", name):
            tensors[name] = swap_runs(values, len(values) // head_dim, 2, head_dim // 2)
    rope = config | (config.get("rope_parameters") or config.get("rope_scaling") or {})
    if rope.get("rope_type") == "llama3":
        frequencies = rope["rope_theta"] ** (-np.arange(0, head_dim, 2) / head_dim)
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        kept = np.interp(turns, (rope["low_freq_factor"], rope["high_freq_factor"]), (0, 1))
        tensors["rope_freqs.weight"] = (1 / ((1 - kept) / rope["factor"] + kept)).astype(np.float32)


def split_latent_projections(tensors: Tensors, config: Config) -> None:
    for name, values in tensors.items():
        if ".attn_kv_b." in name:
            tensors[name] = values.reshape(config["num_attention_heads"], -1, values.shape[-1])
    split(tensors, "attn_kv_b", ("attn_k_b", "attn_v_b"), config["qk_nope_head_dim"])
    tensors |= {name: values.swapaxes(1, 2) for name, values in tensors.items() if ".attn_k_b." in name}


def convert_qwen_hybrid(tensors: Tensors, config: Config) -> None:
    key_heads, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    value_rows = heads * config["linear_value_head_dim"]

    def deal(values: NDArray[Any]) -> NDArray[Any]:
        return swap_runs(values, key_heads, heads // key_heads)

    for name, values in tensors.items():
        if re.search(r"\.(attn_qkv|ssm_conv1d)\.", name):
            tensors[name] = np.concatenate([values[:-value_rows], deal(values[-value_rows:])])
        elif re.search(r"\.(attn_gate|ssm_(a|dt|alpha|beta))\b", name):
            tensors[name] = deal(values)
        elif ".ssm_out." in name:
            tensors[name] = deal(values.T).T
        elif "norm" in name and ".ssm_norm." not in name:
            tensors[name] = values + 1
    tensors |= {name: values.squeeze(1) for name, values in tensors.items() if "conv1d" in name}
    if "hc_count" not in config:
        return
    for fused, parts in QWEN4_FUSIONS.items():
        join(tensors, fused, parts)
    join(tensors, "nextn.eh_proj", ("fc_embedding", "fc_hidden"), axis=1)
    queries = config["indexer_n_heads"] * config["indexer_head_dim"]
    split(tensors, "qk_proj", ("q_proj", "k_proj"), queries)
    table = {name: tensors.pop(name) for name in list(tensors) if ".ple_ple_embedding." in name}
    tensors["per_layer_token_embd.weight"] = np.concatenate(
        [table[name] for name in table if "shard" in name]
    )


def convert(
    config: Config, source: Tensors, *, fuse_qkv: bool = False, fuse_gate_up_exps: bool = False
) -> Tensors:
    """`source` has the language model's tensors, without any wrapper. The options are the converter's."""
    family = config["model_type"]
    tensors = {gguf_name(name, config): values for name, values in source.items()}
    stack_experts(tensors)
    width = config.get("moe_intermediate_size") or config["intermediate_size"]
    split(tensors, "ffn_gate_up_exps", ("ffn_gate_exps", "ffn_up_exps"), width)
    tensors |= {name: -np.exp(values) for name, values in tensors.items() if name.endswith("ssm_a")}
    tensors |= {name: values[None] for name, values in tensors.items() if ".ssm_conv1d_" in name}
    if family in ("llama", "mixtral", "granitemoe"):
        interleave_rotary_pairs(tensors, config)
    if "kv_lora_rank" in config:
        split_latent_projections(tensors, config)
    if "linear_num_value_heads" in config:
        convert_qwen_hybrid(tensors, config)
    if fuse_qkv:
        join(tensors, "attn_qkv", ("attn_q", "attn_k", "attn_v"))
    if fuse_gate_up_exps:
        join(tensors, "ffn_gate_up_exps", ("ffn_gate_exps", "ffn_up_exps"), axis=1)
    return tensors
