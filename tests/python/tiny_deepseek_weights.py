"""The tensors of DeepSeek's models under their published names, drawn from seeds."""

import re
from typing import Any

import numpy as np
from tiny_configs import Config
from tiny_models import (
    LOGIT_STD,
    RESIDUAL_STD,
    Shapes,
    Weights,
    exact_in_every_storage,
    linear,
    mlp_shapes,
    random_state,
)

ALWAYS_FLOAT32 = re.compile(r"hc_|attn_sink|\.ape|gate\.bias|correction_bias|indexer\.k_norm")


def under(prefix: str, shapes: Shapes) -> Shapes:
    return ((prefix + name, shape) for name, shape in shapes)


def norms(width: int, *names: str) -> Shapes:
    return ((f"{name}.weight", (width,)) for name in names)


def latent_attention_shapes(config: Config) -> Shapes:
    hidden, heads, bias = config["hidden_size"], config["num_attention_heads"], config["attention_bias"]
    q_rank, kv_rank = config["q_lora_rank"], config["kv_lora_rank"]
    nope, rope, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    if q_rank:
        yield from linear("q_a_proj", q_rank, hidden, bias)
        yield from norms(q_rank, "q_a_layernorm")
        yield from linear("q_b_proj", heads * (nope + rope), q_rank)
    else:
        yield from linear("q_proj", heads * (nope + rope), hidden)
    yield from linear("kv_a_proj_with_mqa", kv_rank + rope, hidden, bias)
    yield from norms(kv_rank, "kv_a_layernorm")
    yield from linear("kv_b_proj", heads * (nope + value), kv_rank)
    yield from linear("o_proj", hidden, heads * value, bias)
    if config["model_type"] == "deepseek_v32":
        index_heads, index_width = config["index_n_heads"], config["index_head_dim"]
        yield from linear("indexer.wq_b", index_heads * index_width, q_rank)
        yield from linear("indexer.wk", index_width, hidden)
        yield from norms(index_width, "indexer.k_norm")
        yield "indexer.k_norm.bias", (index_width,)
        yield from linear("indexer.weights_proj", index_heads, hidden)


def latent_layer_shapes(config: Config, layer: int) -> Shapes:
    hidden, width, experts = (
        config["hidden_size"],
        config["moe_intermediate_size"],
        config["n_routed_experts"],
    )
    yield from norms(hidden, "input_layernorm", "post_attention_layernorm")
    yield from under("self_attn.", latent_attention_shapes(config))
    if layer < config["first_k_dense_replace"]:
        yield from mlp_shapes("mlp", config["intermediate_size"], config)
        return
    yield from linear("mlp.gate", experts, hidden)
    if config["model_type"] != "deepseek_v2":
        yield "mlp.gate.e_score_correction_bias", (experts,)
    yield from mlp_shapes("mlp.shared_experts", width * config["n_shared_experts"], config)
    for expert in range(experts):
        yield from mlp_shapes(f"mlp.experts.{expert}", width, config)


def latent_shapes(config: Config) -> Shapes:
    vocab, hidden = config["vocab_size"], config["hidden_size"]
    yield from linear("model.embed_tokens", vocab, hidden)
    for layer in range(config["num_hidden_layers"]):
        yield from under(f"model.layers.{layer}.", latent_layer_shapes(config, layer))
    yield from norms(hidden, "model.norm")
    yield from linear("lm_head", vocab, hidden)


def latent_mtp_shapes(config: Config) -> Shapes:
    vocab, hidden = config["vocab_size"], config["hidden_size"]
    yield from latent_layer_shapes(config, config["num_hidden_layers"])
    yield from norms(hidden, "enorm", "hnorm", "shared_head.norm")
    yield from linear("eh_proj", hidden, 2 * hidden)
    yield from linear("embed_tokens", vocab, hidden)
    yield from linear("shared_head.head", vocab, hidden)


def mixer_shapes(config: Config, site: str) -> Shapes:
    streams = config["hc_mult"]
    outputs, scales = (streams, 1) if site == "head" else (streams * (2 + streams), 3)
    yield f"hc_{site}_fn", (outputs, streams * config["hidden_size"])
    yield f"hc_{site}_base", (outputs,)
    yield f"hc_{site}_scale", (scales,)


def compressor_shapes(hidden: int, width: int, ratio: int) -> Shapes:
    channels = 2 * width if ratio == 4 else width
    yield from linear("compressor.wkv", channels, hidden)
    yield from linear("compressor.wgate", channels, hidden)
    yield "compressor.ape", (ratio, channels)
    yield from norms(width, "compressor.norm")


def v4_attention_shapes(config: Config, ratio: int) -> Shapes:
    hidden, heads, width = config["hidden_size"], config["num_attention_heads"], config["head_dim"]
    q_rank, groups, o_rank = config["q_lora_rank"], config["o_groups"], config["o_lora_rank"]
    yield from linear("wq_a", q_rank, hidden)
    yield from norms(q_rank, "q_norm")
    yield from linear("wq_b", heads * width, q_rank)
    yield from linear("wkv", width, hidden)
    yield from norms(width, "kv_norm")
    yield from linear("wo_a", groups * o_rank, heads * width // groups)
    yield from linear("wo_b", hidden, groups * o_rank)
    yield "attn_sink", (heads,)
    if ratio:
        yield from compressor_shapes(hidden, width, ratio)
    if ratio == 4:
        index_heads, index_width = config["index_n_heads"], config["index_head_dim"]
        yield from linear("indexer.wq_b", index_heads * index_width, q_rank)
        yield from linear("indexer.weights_proj", index_heads, hidden)
        yield from under("indexer.", compressor_shapes(hidden, index_width, ratio))


def v4_layer_shapes(config: Config, layer: int) -> Shapes:
    hidden, width, experts = (
        config["hidden_size"],
        config["moe_intermediate_size"],
        config["n_routed_experts"],
    )
    yield from mixer_shapes(config, "attn")
    yield from mixer_shapes(config, "ffn")
    yield from norms(hidden, "attn_norm", "ffn_norm")
    yield from under("attn.", v4_attention_shapes(config, config["compress_ratios"][layer]))
    yield from linear("ffn.gate", experts, hidden)
    if layer < config["num_hash_layers"]:
        yield "ffn.gate.tid2eid", (config["vocab_size"], config["num_experts_per_tok"])
    else:
        yield "ffn.gate.bias", (experts,)
    for expert in ("shared_experts", *(f"experts.{i}" for i in range(experts))):
        yield from linear(f"ffn.{expert}.w1", width, hidden)
        yield from linear(f"ffn.{expert}.w3", width, hidden)
        yield from linear(f"ffn.{expert}.w2", hidden, width)


def v4_shapes(config: Config) -> Shapes:
    vocab, hidden = config["vocab_size"], config["hidden_size"]
    yield from linear("embed", vocab, hidden)
    for layer in range(config["num_hidden_layers"]):
        yield from under(f"layers.{layer}.", v4_layer_shapes(config, layer))
    yield from mixer_shapes(config, "head")
    yield from norms(hidden, "norm")
    yield from linear("head", vocab, hidden)


def v4_mtp_shapes(config: Config) -> Shapes:
    hidden = config["hidden_size"]
    yield from v4_layer_shapes(config, config["num_hidden_layers"])
    yield from mixer_shapes(config, "head")
    yield from norms(hidden, "enorm", "hnorm", "norm")
    yield from linear("e_proj", hidden, hidden)
    yield from linear("h_proj", hidden, hidden)


def dspark_shapes(config: Config) -> Shapes:
    vocab, hidden, rank = config["vocab_size"], config["hidden_size"], config["dspark_markov_rank"]
    stages = range(config["num_hidden_layers"], len(config["compress_ratios"]))
    yield from linear("mtp.0.main_proj", hidden, hidden * len(config["dspark_target_layer_ids"]))
    yield from norms(hidden, "mtp.0.main_norm")
    for stage, layer in enumerate(stages):
        yield from under(f"mtp.{stage}.", v4_layer_shapes(config, layer))
    last = f"mtp.{len(stages) - 1}."
    yield from under(last, mixer_shapes(config, "head"))
    yield from norms(hidden, f"{last}norm")
    yield from linear(f"{last}markov_head.markov_w1", vocab, rank)
    yield from linear(f"{last}markov_head.markov_w2", vocab, rank)
    yield from linear(f"{last}confidence_head.proj", 1, hidden + rank)


def tensor_shapes(config: Config, *, mtp: bool) -> Shapes:
    is_v4 = config["model_type"] == "deepseek_v4"
    yield from v4_shapes(config) if is_v4 else latent_shapes(config)
    if mtp and config.get("dspark_block_size"):
        yield from dspark_shapes(config)
    elif mtp and is_v4:
        yield from under("mtp.0.", v4_mtp_shapes(config))
    elif mtp and config.get("num_nextn_predict_layers"):
        yield from under(f"model.layers.{config['num_hidden_layers']}.", latent_mtp_shapes(config))


def matrix_gain(module: str, config: Config) -> float:
    """Scaled so that the embedding, attention and the experts all weigh on the logits."""
    limit = float(config.get("swiglu_limit", 1))
    # A random indexer, unlike a trained one, drops keys that matter: sharp attention would be chaotic.
    query = 0.5 if config["model_type"] == "deepseek_v32" else 1
    gains: dict[str, float] = {
        "q_b_proj": query,
        "head": LOGIT_STD,
        "lm_head": LOGIT_STD,
        "markov_w2": LOGIT_STD / 2,
        "o_proj": RESIDUAL_STD,
        "down_proj": RESIDUAL_STD / 2,
        "wo_b": 2 * RESIDUAL_STD,
        "w1": 0.6 * limit,  # so that 5% of gates and 10% of up values meet the clamp
        "w3": 0.6 * limit,
        "w2": 3 * RESIDUAL_STD / (limit**2 * config["routed_scaling_factor"]),
    }
    return gains.get(module, 1)


def draw(name: str, shape: tuple[int, ...], config: Config) -> Any:
    rng = random_state(name)
    module, kind = ["", *name.split(".")][-2:]
    if kind == "tid2eid":
        return rng.rand(shape[0], config["n_routed_experts"]).argsort()[:, : shape[1]].astype(np.int64)
    normal = rng.standard_normal(shape)
    if kind.endswith("_scale"):
        return rng.permutation([0.6, 0.9, 1.3])[: shape[0]]
    if kind.endswith(("_base", "ape")) or module == "markov_w1":
        return normal
    if kind == "attn_sink":
        return 2.5 + normal  # comparable with the log-sum-exp of a window
    if kind.endswith("bias"):
        return normal * (0.1 if module == "gate" else 0.3 * matrix_gain(module, config))
    if module.endswith("norm"):
        return 1 + 0.2 * normal
    if module.startswith("embed"):
        return RESIDUAL_STD * normal
    return matrix_gain(module, config) * normal * shape[-1] ** -0.5


def rounded(name: str, values: Any) -> Any:
    """What is published in float32 keeps all its bits, so that narrowing it would show."""
    if name.endswith("tid2eid"):
        return values
    return values.astype(np.float32) if ALWAYS_FLOAT32.search(name) else exact_in_every_storage(values)


def weights(config: Config, *, mtp: bool) -> Weights:
    return {name: rounded(name, draw(name, shape, config)) for name, shape in tensor_shapes(config, mtp=mtp)}
