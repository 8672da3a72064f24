"""The config.json of each tiny DeepSeek model, with every key that the published one has."""

from typing import Any

from tiny_configs import Config


def published(version: str, **keys: Any) -> Config:
    return {
        "architectures": [f"Deepseek{version}ForCausalLM"],
        "model_type": f"deepseek_{version.lower()}",
        "attention_bias": False,
        "attention_dropout": 0.0,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "hidden_act": "silu",
        "initializer_range": 0.02,
        "max_position_embeddings": 2560,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000,
        "tie_word_embeddings": False,
        "use_cache": True,
        "vocab_size": 512,
    } | keys


def yarn(factor: int, **keys: float) -> Config:
    ramp = {"beta_fast": 32, "beta_slow": 1, "original_max_position_embeddings": 2560 // factor}
    return {"type": "yarn", "factor": factor} | ramp | keys


def remote_code(version: str) -> Config:
    return {
        "AutoConfig": f"configuration_deepseek.Deepseek{version}Config",
        "AutoModel": f"modeling_deepseek.Deepseek{version}Model",
        "AutoModelForCausalLM": f"modeling_deepseek.Deepseek{version}ForCausalLM",
    }


def without(config: Config, *keys: str) -> Config:
    return {key: value for key, value in config.items() if key not in keys}


LATENT = {
    "hidden_size": 128,
    "intermediate_size": 160,
    "moe_intermediate_size": 32,
    "moe_layer_freq": 1,
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 40,
    "qk_rope_head_dim": 16,
    "v_head_dim": 48,
}
AWKWARD_LATENT = {
    "vocab_size": 501,
    "hidden_size": 72,
    "intermediate_size": 200,
    "moe_intermediate_size": 50,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "q_lora_rank": 52,
    "kv_lora_rank": 44,
    "qk_nope_head_dim": 18,
    "qk_rope_head_dim": 10,
    "v_head_dim": 22,
}
TRAINING = {"aux_loss_alpha": 0.001, "pretraining_tp": 1, "seq_aux": True}

V2_LITE = published(
    "V2",
    **(LATENT | TRAINING | {"q_lora_rank": None}),
    auto_map=remote_code("V2"),
    n_routed_experts=12,
    n_shared_experts=2,
    num_experts_per_tok=3,
    n_group=1,
    topk_group=1,
    topk_method="greedy",
    scoring_func="softmax",
    norm_topk_prob=False,
    routed_scaling_factor=1.0,
    rope_scaling=yarn(40, mscale=0.707, mscale_all_dim=0.707),
)
V32 = published(
    "V32",
    **LATENT,
    ep_size=1,
    n_routed_experts=20,
    n_shared_experts=1,
    num_experts_per_tok=6,
    n_group=5,
    topk_group=2,
    topk_method="noaux_tc",
    scoring_func="sigmoid",
    norm_topk_prob=True,
    routed_scaling_factor=2.5,
    num_nextn_predict_layers=1,
    rope_scaling=yarn(40, mscale=1.0, mscale_all_dim=1.0),
    # An indexer's score is exactly 0 where every head's ReLU is off, so few heads would mean ties.
    index_n_heads=14,
    index_head_dim=24,
    index_topk=101,
)
V3 = published(
    "V3",
    **without(V32, "architectures", "model_type", "index_n_heads", "index_head_dim", "index_topk"),
    **TRAINING,
    auto_map=remote_code("V3"),
)
V4 = published(
    "V4",
    hidden_size=128,
    num_hidden_layers=4,
    compress_ratios=[0, 4, 128, 4, 0],  # the last is the MTP layer's
    num_nextn_predict_layers=1,
    num_attention_heads=6,
    num_key_value_heads=1,
    head_dim=64,
    qk_rope_head_dim=16,
    q_lora_rank=96,
    o_groups=2,
    o_lora_rank=80,
    sliding_window=128,
    index_n_heads=14,
    index_head_dim=48,
    index_topk=12,
    compress_rope_theta=160000,
    rope_scaling=yarn(16),
    hc_mult=4,
    hc_sinkhorn_iters=20,
    hc_eps=1e-6,
    moe_intermediate_size=32,
    n_routed_experts=10,
    n_shared_experts=1,
    num_experts_per_tok=3,
    num_hash_layers=2,
    topk_method="noaux_tc",
    scoring_func="sqrtsoftplus",
    norm_topk_prob=True,
    routed_scaling_factor=1.5,
    swiglu_limit=10.0,
)
# Overrides that give a V4 model Flash-0731's drafter. As published, num_nextn_predict_layers stays 1.
DSPARK: Config = {
    "num_hidden_layers": 4,  # the wide models have three
    "compress_ratios": [0, 4, 128, 4, 0, 0, 0],  # the last three are the drafter's
    "dspark_block_size": 5,
    "dspark_noise_token_id": 499,
    "dspark_target_layer_ids": [1, 2, 3],
    "dspark_markov_rank": 24,
}

FLOAT_CONFIGS: dict[str, Config] = {
    "deepseek_v2_lite": V2_LITE,
    "deepseek_v2": V2_LITE
    | AWKWARD_LATENT
    | {
        "ep_size": 1,
        "n_routed_experts": 15,
        "num_experts_per_tok": 4,
        "n_group": 5,
        "topk_group": 2,
        "topk_method": "group_limited_greedy",
        "routed_scaling_factor": 4.0,
    },
    "deepseek_v3": V3 | {"num_hidden_layers": 4, "first_k_dense_replace": 2},
    # As transformers writes a model of its own: no topk_method, no scoring_func.
    "deepseek_v3_options": without(
        V3, "rope_theta", "rope_scaling", "topk_method", "scoring_func", "auto_map"
    )
    | AWKWARD_LATENT
    | {
        "num_hidden_layers": 2,
        "first_k_dense_replace": 0,
        "n_routed_experts": 7,
        "n_shared_experts": 3,
        "num_experts_per_tok": 2,
        "n_group": 1,
        "topk_group": 1,
        "norm_topk_prob": False,
        "attention_bias": True,
        "rms_norm_eps": 1e-3,  # the latents' norms keep 1e-6
        "rope_interleave": False,
        "rope_parameters": without(yarn(8, mscale=1.2, mscale_all_dim=0.7), "type")
        | {"rope_type": "yarn", "rope_theta": 5e4},
    },
    "deepseek_v32": V32,
    "deepseek_v4": V4,
    "deepseek_v4_awkward": V4
    | {
        "vocab_size": 501,
        "hidden_size": 72,
        "compress_ratios": [128, 4, 0, 4, 0, 0, 0],  # Pro starts with 128; Flash-0731 ends in three zeros
        "num_attention_heads": 9,
        "head_dim": 40,
        "qk_rope_head_dim": 10,
        "q_lora_rank": 52,
        "o_groups": 3,
        "o_lora_rank": 22,
        "sliding_window": 19,
        "index_n_heads": 13,
        "index_head_dim": 18,
        "index_topk": 21,
        "rope_theta": 3000,
        "compress_rope_theta": 40000,
        "rms_norm_eps": 1e-3,
        "hc_sinkhorn_iters": 2,
        "hc_eps": 1e-2,
        "moe_intermediate_size": 50,
        "n_routed_experts": 7,
        "num_experts_per_tok": 2,
        "num_hash_layers": 1,
        "routed_scaling_factor": 2.5,
        "swiglu_limit": 1.5,  # low enough that a lower bound on the gate would show
    },
}

# For quantised layouts: most matrices span several blocks of 128 each way, and end in a partial one.
WIDE_LATENT = {
    "hidden_size": 192,
    "intermediate_size": 384,
    "moe_intermediate_size": 160,
    "num_hidden_layers": 2,
    "q_lora_rank": 224,
    "kv_lora_rank": 288,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 32,
    "v_head_dim": 96,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "n_group": 4,
}
WIDE_V3 = V3 | WIDE_LATENT
WIDE_V32 = V32 | WIDE_LATENT | {"index_head_dim": 48}
WIDE_V4 = V4 | {
    "hidden_size": 192,
    "moe_intermediate_size": 160,
    "num_hidden_layers": 3,
    "compress_ratios": [0, 4, 128, 0],
    "head_dim": 96,
    "qk_rope_head_dim": 32,
    "q_lora_rank": 256,
    "o_lora_rank": 112,
    "sliding_window": 80,
    "n_routed_experts": 8,
    "num_hash_layers": 1,
}
