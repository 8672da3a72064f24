"""The config.json of each tiny model. Between them they use every option that Cleave implements."""

from typing import Any

Config = dict[str, Any]

ARCHITECTURES = {
    "qwen3_moe": "Qwen3MoeForCausalLM",
    "granitemoe": "GraniteMoeForCausalLM",
    "mixtral": "MixtralForCausalLM",
    "olmoe": "OlmoeForCausalLM",
    "llama": "LlamaForCausalLM",
}
FAMILIES = list(ARCHITECTURES)

# The defaults that decide a tensor's shape. The oracle would refuse the weights if one were wrong.
DEFAULT_KV_HEADS = {"qwen3_moe": 4, "mixtral": 8}
DEFAULT_EXPERTS = {"qwen3_moe": 128, "granitemoe": 8, "mixtral": 8, "olmoe": 64, "llama": 0}

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHORT_CONTEXT = {"original_max_position_embeddings": 128}
AWKWARD = {"hidden_size": 72, "num_attention_heads": 3, "num_key_value_heads": 1, "vocab_size": 501}


def bare(family: str, **keys: Any) -> Config:
    """Only what has to be small: the rest is left to the family's defaults."""
    return {
        "architectures": [ARCHITECTURES[family]],
        "model_type": family,
        "vocab_size": 512,
        "hidden_size": 128,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 16,
        "bos_token_id": 0,
        "eos_token_id": 1,
    } | keys


def usual(family: str, **keys: Any) -> Config:
    """With the keys that published configs spell out."""
    spelled_out = {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "hidden_act": "silu",
        "rms_norm_eps": 3e-5,
        "attention_dropout": 0.0,
        "initializer_range": 0.02,
        "tie_word_embeddings": False,
        "use_cache": True,
    }
    return bare(family, **(spelled_out | keys))


CONFIGS: dict[str, Config] = {
    # Each family, spelled as its published checkpoints are.
    "qwen3_moe": usual(
        "qwen3_moe",
        head_dim=64,
        intermediate_size=96,
        moe_intermediate_size=32,
        num_experts=16,
        num_experts_per_tok=4,
        norm_topk_prob=True,
        decoder_sparse_step=1,
        mlp_only_layers=[],
        attention_bias=False,
        rope_theta=1e6,
        rope_scaling=None,
        use_sliding_window=False,
        sliding_window=40,
        max_window_layers=2,
    ),
    "granitemoe": usual(
        "granitemoe",
        num_local_experts=16,
        num_experts_per_tok=4,
        embedding_multiplier=12.0,
        attention_multiplier=0.125,
        residual_multiplier=0.22,
        logits_scaling=6.0,
        tie_word_embeddings=True,
        rope_theta=1.5e6,
        rope_scaling=None,
    ),
    "mixtral": usual(
        "mixtral",
        intermediate_size=64,
        num_local_experts=8,
        num_experts_per_tok=2,
        router_jitter_noise=0.01,
        rope_theta=2e5,
        sliding_window=None,
    ),
    "olmoe": usual(
        "olmoe",
        num_key_value_heads=4,
        num_experts=16,
        num_experts_per_tok=4,
        norm_topk_prob=False,
        clip_qkv=None,
        rope_theta=10000.0,
        rope_scaling=None,
    ),
    "llama": usual(
        "llama",
        intermediate_size=192,
        attention_bias=False,
        mlp_bias=False,
        pretraining_tp=1,
        rope_theta=5e5,
        rope_scaling={"rope_type": "llama3"} | LLAMA3 | SHORT_CONTEXT,
    ),
    # Configs that lean on defaults.
    "qwen3_moe_defaults": bare("qwen3_moe", moe_intermediate_size=8),
    "granitemoe_defaults": bare("granitemoe"),
    "mixtral_defaults": bare("mixtral"),
    "olmoe_defaults": bare("olmoe", intermediate_size=16),
    "llama_defaults": bare("llama"),
    # Options, the other spellings, and widths that fit no vector.
    "qwen3_moe_dense_layers": usual(
        "qwen3_moe",
        **AWKWARD,
        head_dim=80,
        num_hidden_layers=6,
        decoder_sparse_step=2,
        mlp_only_layers=[3],
        intermediate_size=200,
        moe_intermediate_size=50,
        num_local_experts=7,
        num_experts_per_tok=3,
        norm_topk_prob=False,
        attention_bias=True,
        rope_parameters={"rope_type": "default", "rope_theta": 3e4},
    ),
    "qwen3_moe_window": usual(
        "qwen3_moe",
        moe_intermediate_size=32,
        num_experts=4,
        num_experts_per_tok=1,
        use_sliding_window=True,
        sliding_window=50,
        max_window_layers=1,
        tie_word_embeddings=True,
    ),
    "granitemoe_biases": usual(
        "granitemoe",
        **AWKWARD,
        intermediate_size=200,
        num_local_experts=7,
        num_experts_per_tok=7,
        attention_bias=True,
        embedding_multiplier=3,
        attention_multiplier=0.3,
        residual_multiplier=2,
        logits_scaling=4,
    ),
    "mixtral_window": usual(
        "mixtral",
        head_dim=None,
        num_local_experts=2,
        sliding_window=100,
        rope_parameters={"rope_type": "linear", "rope_theta": 5e3, "factor": 2.5},
    ),
    "mixtral_awkward": usual(
        "mixtral",
        vocab_size=333,
        hidden_size=72,
        num_attention_heads=10,
        head_dim=24,
        intermediate_size=50,
        num_experts=7,
        num_experts_per_tok=3,
        sliding_window=7,
    ),
    "olmoe_clip": usual(
        "olmoe",
        **AWKWARD,
        intermediate_size=50,
        num_local_experts=7,
        num_experts_per_tok=2,
        norm_topk_prob=True,
        clip_qkv=1.25,
        attention_bias=True,
    ),
    "llama_384": usual(
        "llama",
        intermediate_size=384,
        tie_word_embeddings=True,
        rope_theta=100000,
        rope_scaling={"type": "linear", "factor": 4.0},
    ),
    "llama_650": usual(
        "llama",
        **AWKWARD,
        head_dim=80,
        intermediate_size=650,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters={"rope_type": "llama3", "rope_theta": 2e4} | LLAMA3 | SHORT_CONTEXT,
    ),
    # YaRN, with each of its optional keys.
    "qwen3_moe_yarn": usual(
        "qwen3_moe",
        moe_intermediate_size=32,
        num_experts=8,
        num_experts_per_tok=2,
        max_position_embeddings=512,
        rope_theta=1e6,
        rope_scaling={"type": "yarn", "factor": 4.0} | SHORT_CONTEXT,
    ),
    "llama_yarn_ramp": usual(
        "llama",
        rope_parameters=SHORT_CONTEXT
        | {"rope_type": "yarn", "rope_theta": 2e4, "factor": 16.0, "attention_factor": 1.1}
        | {"beta_fast": 8.0, "beta_slow": 2.0, "truncate": False},
    ),
    "llama_yarn_mscale": usual(
        "llama",
        rope_parameters={"rope_type": "yarn", "factor": 8.0, "mscale": 1.2, "mscale_all_dim": 0.7},
    ),
    "llama_yarn_implied": usual(
        "llama",
        original_max_position_embeddings=256,
        rope_scaling={"rope_type": "yarn", "factor": None, "mscale": 0.5} | SHORT_CONTEXT,
    ),
    # What a user gets by adding a recipe's rope_scaling to a config in the new spelling.
    "llama_both_spellings": usual(
        "llama",
        rope_parameters={"rope_type": "default", "rope_theta": 5e4},
        rope_scaling={"rope_type": "linear", "rope_theta": 5e4, "factor": 3.0},
    ),
}
