"""The tensors of Qwen3.5's and GLM-5.3-Flash's families, under their published names but for the wrapper."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tiny_deepseek_weights as deepseek
from tiny_configs import Config
from tiny_deepseek_weights import norms, under
from tiny_models import RESIDUAL_STD, Shapes, Weights, linear, mlp_shapes, random_state


def is_qwen(config: Config) -> bool:
    return bool(config["model_type"].startswith("qwen"))


def is_linear(config: Config, layer: int) -> bool:
    if layer == config["num_hidden_layers"]:  # the drafter's
        return False
    if "layer_types" in config:
        return bool(config["layer_types"][layer] == "linear_attention")
    return bool((layer + 1) % config["full_attention_interval"] != 0)


def gated_delta_net_shapes(config: Config) -> Shapes:
    hidden, heads = config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    for name, rows in ("qkv", channels), ("z", values), ("b", heads), ("a", heads):
        yield from linear(f"in_proj_{name}", rows, hidden)
    yield "conv1d.weight", (channels, 1, config["linear_conv_kernel_dim"])
    yield "A_log", (heads,)
    yield "dt_bias", (heads,)
    yield from norms(config["linear_value_head_dim"], "norm")
    yield from linear("out_proj", hidden, values)


def gated_attention_shapes(config: Config) -> Shapes:
    hidden, width, bias = config["hidden_size"], config["head_dim"], config["attention_bias"]
    queries, keys = config["num_attention_heads"] * width, config["num_key_value_heads"] * width
    for name, rows in ("q", 2 * queries), ("k", keys), ("v", keys):
        yield from linear(f"{name}_proj", rows, hidden, bias)
    yield from linear("o_proj", hidden, queries, bias)
    yield from norms(width, "q_norm", "k_norm")
    if index_width := config.get("indexer_head_dim"):
        yield from linear("indexer.index_qk_proj", (config["indexer_n_heads"] + 1) * index_width, hidden)
        yield from norms(index_width, "indexer.q_layernorm", "indexer.k_layernorm")


def gated_residual_shapes(config: Config, *, writes: bool) -> Shapes:
    width = config["hc_count"] * config["hidden_size"]
    yield from norms(width, "hc_norm")
    yield from linear("input_mix_weight_down", config["hc_lowrank"], width)
    yield from linear("input_mix_weight_up", width, config["hc_lowrank"])
    if writes:
        yield from linear("block_inject_weight", config["hc_count"], width)


def primes_from(number: int) -> Iterator[int]:
    return (n for n in itertools.count(number) if all(n % d for d in range(2, math.isqrt(n) + 1)))


def ngram_head_rows(config: Config, layer: int) -> list[int]:
    heads = (config["ngram_size"] - 1) * config["heads_per_ngram"]
    first = sorted(config["ple_layer_ids"]).index(layer + 1) * heads
    return list(itertools.islice(primes_from(config["ngram_vocab_size_base"]), first, first + heads))


def ngram_shapes(config: Config, layer: int) -> Shapes:
    hidden, cols, head_rows = config["hidden_size"], config["ple_embed_dim"], ngram_head_rows(config, layer)
    yield from linear("key_proj", config["hc_count"] * hidden, cols)
    yield from linear("value_proj", hidden, cols)
    yield from norms(config["hc_count"] * hidden, "norm_key", "norm_query", "norm_conv")
    yield "conv1d.weight", (config["hc_count"] * hidden, 1, config["ple_conv_kernel_size"])
    yield "ple_embedding.layer_multipliers", (config["ngram_size"],)
    yield "ple_embedding.ngram_heads_vocab_sizes", (len(head_rows),)
    yield "ple_embedding.ngram_heads_offsets", (len(head_rows),)
    rows = sum(head_rows) + -sum(head_rows) % config["make_ngram_vocab_size_divisible_by"]
    step = math.ceil(rows / config["split_ngram_parts"])
    for shard, first in enumerate(range(0, rows, step)):
        name = f"ple_embedding.ngram_embedding.shard_{shard}"
        yield from linear(name, min(step, rows - first), cols // len(head_rows))


def qwen_layer_shapes(config: Config, layer: int) -> Shapes:
    hidden = config["hidden_size"]
    if "hc_count" in config:
        for site in "attn", "mlp":
            yield from under(f"{site}_hyper_connection.", gated_residual_shapes(config, writes=True))
    else:
        yield from norms(hidden, "input_layernorm", "post_attention_layernorm")
    if layer + 1 in config.get("ple_layer_ids", []):
        yield from under("ple.", ngram_shapes(config, layer))
    if is_linear(config, layer):
        yield from under("linear_attn.", gated_delta_net_shapes(config))
    else:
        yield from under("self_attn.", gated_attention_shapes(config))
    yield from linear("mlp.gate", config["num_experts"], hidden)
    yield from linear("mlp.shared_expert_gate", 1, hidden)
    yield from mlp_shapes("mlp.shared_expert", config["shared_expert_intermediate_size"], config)
    for expert in range(config["num_experts"]):
        yield from mlp_shapes(f"mlp.experts.{expert}", config["moe_intermediate_size"], config)


def qwen_head_shapes(config: Config) -> Shapes:
    if "hc_count" in config:
        return under("hyper_connection_mixer.", gated_residual_shapes(config, writes=False))
    return norms(config["hidden_size"], "norm")


def qwen_shapes(config: Config, *, mtp: bool) -> Shapes:
    vocab, hidden = config["vocab_size"], config["hidden_size"]
    yield from linear("model.embed_tokens", vocab, hidden)
    for layer in range(config["num_hidden_layers"]):
        yield from under(f"model.layers.{layer}.", qwen_layer_shapes(config, layer))
    yield from under("model.", qwen_head_shapes(config))
    yield from linear("lm_head", vocab, hidden)
    if not mtp:
        return
    yield from under("mtp.layers.0.", qwen_layer_shapes(config, config["num_hidden_layers"]))
    yield from under("mtp.", qwen_head_shapes(config))
    yield from norms(hidden, "mtp.pre_fc_norm_embedding")
    yield from norms(config.get("hc_count", 1) * hidden, "mtp.pre_fc_norm_hidden")
    if "hc_count" in config:
        yield from linear("mtp.fc_embedding", hidden, hidden)
        yield from linear("mtp.fc_hidden", hidden, hidden)
    else:
        yield from linear("mtp.fc", hidden, 2 * hidden)


def kda_shapes(config: Config) -> Shapes:
    section, hidden = config.get("linear_attn_config", {}), config["hidden_size"]
    heads = section.get("num_heads") or config["linear_num_heads"]
    width = section.get("head_dim") or config["linear_head_dim"]
    taps = section.get("short_conv_kernel_size") or config["linear_conv_kernel_dim"]
    for name in "qkv":
        yield from linear(f"{name}_proj", heads * width, hidden)
        yield f"{name}_conv1d.weight", (heads * width, 1, taps)
    for gate in "fg":
        yield from linear(f"{gate}_a_proj", width, hidden)
        yield from linear(f"{gate}_b_proj", heads * width, width)
    yield from linear("b_proj", heads, hidden)
    yield "A_log", (heads,)
    yield "dt_bias", (heads * width,)
    yield from norms(width, "o_norm")
    yield from linear("o_proj", hidden, heads * width)


def glm_shapes(config: Config, *, mtp: bool) -> Shapes:
    """V3.2's, less the indexers that are shared. GLM-5.3-Flash has KDA in some layers."""
    layers, hidden, pool = config["num_hidden_layers"], config["hidden_size"], config.get("index_kpool")
    sharing = [kind[0].upper() == "S" for kind in config.get("indexer_types") or config["index_topk_pattern"]]
    left_out = []
    for layer in range(layers + mtp):
        prefix = f"model.layers.{layer}."
        if pool and layer < layers:
            for site in "attn", "ffn":
                yield from under(prefix, deepseek.mixer_shapes(config, site))
        if pool and is_linear(config, layer):
            left_out.append(f"{prefix}self_attn.")
            yield from under(left_out[-1], kda_shapes(config))
        elif layer < layers and sharing[layer]:
            left_out.append(f"{prefix}self_attn.indexer.")
        elif pool:
            yield f"{prefix}self_attn.indexer.index_kpool_compress_gate", (config["index_head_dim"], hidden)
            yield f"{prefix}self_attn.indexer.index_kpool_compress_ape", (pool, config["index_head_dim"])
    for name, shape in deepseek.tensor_shapes(config | {"model_type": "deepseek_v32"}, mtp=mtp):
        if not name.startswith(tuple(left_out)):
            yield name, shape


def hash_constants(name: str, shape: tuple[int, ...], config: Config) -> Any:
    if name.endswith(
        "layer_multipliers"
    ):  # as large as transformers' own, so that a float would not hold them
        return random_state(name).randint(1, 2**63 // config["vocab_size"], shape, np.int64) | 1
    rows = np.array(ngram_head_rows(config, int(name.split(".")[2])), np.int64)
    return rows if name.endswith("sizes") else rows.cumsum() - rows


def draw(name: str, shape: tuple[int, ...], config: Config) -> Any:
    """As for DeepSeek, but for what only these families have."""
    normal = random_state(name).standard_normal(shape)
    module, kind = name.split(".")[-2:]
    if kind == "A_log":  # from heads that remember hundreds of tokens to heads that forget at once
        return np.linspace(-1, 1.5, shape[0]) if not is_qwen(config) else np.linspace(-4, 4, shape[0])
    if kind == "dt_bias":
        return normal - (1 if is_qwen(config) else 4)
    if module.startswith("shard_"):
        return normal
    if "norm" in module and kind == "weight":
        is_zero_centred = is_qwen(config) and not name.endswith("linear_attn.norm.weight")
        gain = RESIDUAL_STD if module == "norm_conv" else 0.7 if module == "q_norm" else 1
        return gain * (1 + 0.2 * normal) - is_zero_centred
    if module in ("out_proj", "value_proj") and kind == "weight":
        return RESIDUAL_STD * normal * shape[-1] ** -0.5
    if module in ("input_mix_weight_down", "input_mix_weight_up", "block_inject_weight"):
        return 3 * normal * shape[-1] ** -0.5
    return deepseek.draw(name, shape, {"routed_scaling_factor": 1} | config | {"model_type": "deepseek_v32"})


def weights(config: Config, *, mtp: bool) -> Weights:
    if config["model_type"] == "kimi_k2":
        return deepseek.weights(config, mtp=mtp)
    tensors = {}
    for name, shape in (qwen_shapes if is_qwen(config) else glm_shapes)(config, mtp=mtp):
        is_constant = name.endswith(("layer_multipliers", "vocab_sizes", "offsets"))
        values = hash_constants(name, shape, config) if is_constant else draw(name, shape, config)
        tensors[name] = values if is_constant else deepseek.rounded(name, values)
    return tensors
