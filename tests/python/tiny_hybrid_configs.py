"""The language model's config of each tiny Qwen3.5, GLM-5 and Kimi model, with the published one's keys."""

from tiny_configs import Config
from tiny_deepseek_configs import AWKWARD_LATENT, V3, V32, WIDE_LATENT, without, yarn

QWEN_ROPE = {
    "mrope_interleaved": True,
    "mrope_section": [2, 1, 1],
    "rope_type": "default",
    "rope_theta": 10000,
    "partial_rotary_factor": 0.25,
}
QWEN3_5: Config = {
    "model_type": "qwen3_5_moe_text",
    "attention_bias": False,
    "attention_dropout": 0.0,
    "attn_output_gate": True,
    "eos_token_id": 1,
    "full_attention_interval": 4,
    "head_dim": 32,
    "hidden_act": "silu",
    "hidden_size": 96,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 16,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_value_head_dim": 16,
    "mamba_ssm_dtype": "float32",
    "max_position_embeddings": 2560,
    "mlp_only_layers": [],
    "moe_intermediate_size": 32,
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
    "num_attention_heads": 4,
    "num_experts": 10,
    "num_experts_per_tok": 3,
    "num_hidden_layers": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-6,
    "rope_parameters": QWEN_ROPE,
    "shared_expert_intermediate_size": 32,
    "vocab_size": 512,
}
AWKWARD_QWEN = {
    "vocab_size": 501,
    "hidden_size": 72,
    "attention_bias": True,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 20,
    "linear_conv_kernel_dim": 3,
    "linear_key_head_dim": 22,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 3,
    "linear_value_head_dim": 77,
    "moe_intermediate_size": 50,
    "shared_expert_intermediate_size": 70,
    "rms_norm_eps": 1e-3,
    "num_hidden_layers": 3,
    "full_attention_interval": 2,  # so the last layer is linear
    "rope_parameters": QWEN_ROPE
    | without(yarn(4), "type")
    | {"rope_type": "yarn", "partial_rotary_factor": 0.5},
}
QWEN4 = without(QWEN3_5, "attn_output_gate", "mlp_only_layers") | {
    "model_type": "qwen4_exp_text",
    "hc_count": 4,
    "hc_lowrank": 24,
    # An indexer's score is exactly 0 where every head's ReLU is off, so few heads would mean ties.
    "indexer_n_heads": 14,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 24,
    "indexer_budget": 96,
    "indexer_compress_ratio": 4,
    "output_gate_type": "sigmoid",
    "ple_layer_ids": [3],
    "ple_embed_dim": 96,
    "ple_conv_kernel_size": 4,
    "ngram_size": 3,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 200,
    "make_ngram_vocab_size_divisible_by": 128,
    "split_ngram_parts": 4,
    "eos_token_id": 1,
    "mtp": {"hybrid": True, "layer_types": ["full_attention"], "num_hidden_layers": 1},
}

GLM5 = without(V32, "rope_scaling", "rope_theta") | {
    "architectures": ["GlmMoeDsaForCausalLM"],
    "model_type": "glm_moe_dsa",
    "eos_token_id": [1, 2],
    "head_dim": 40,
    "qk_head_dim": 56,
    "n_group": 1,
    "topk_group": 1,
    "n_routed_experts": 10,
    "num_experts_per_tok": 3,
    "num_hidden_layers": 4,
    "index_share_for_mtp_iteration": True,
    "index_skip_topk_offset": 1,
    "index_topk_freq": 2,
    "index_topk_pattern": None,
    "indexer_types": ["full", "shared", "full", "shared"],
    "indexer_rope_interleave": True,
    "mlp_layer_types": ["dense", "sparse", "sparse", "sparse"],
    "moe_router_dtype": "float32",
    "rms_norm_eps": 1e-5,
    "rope_interleave": True,
    "rope_parameters": {"rope_theta": 10000, "rope_type": "default"},
}
GLM5_NEXT = without(
    GLM5, "architectures", "rope_parameters", "rope_interleave", "index_topk_freq", "index_skip_topk_offset"
) | {
    "model_type": "glm5_next_text",
    "pad_token_id": 0,
    "head_dim": 0,
    "qk_rope_head_dim": 0,
    "qk_head_dim": 40,
    "mla_use_nope": True,
    "mhc": True,
    "hc_mult": 4,
    "hc_sinkhorn_iters": 20,
    "hc_eps": 1e-6,
    "index_topk": 96,
    "index_kpool": 4,
    "index_kpool_always_select_tail": True,
    "index_kpool_compress": True,
    "indexer_types": ["full"] * 4,
    "layer_types": ["linear_attention", "deepseek_sparse_attention"] + ["linear_attention"] * 2,
    "linear_attn_config": {
        "num_heads": 4,
        "head_dim": 24,
        "short_conv_kernel_size": 4,
        "gate_lower_bound": -5.0,
    },
    "swiglu_limit": 1.5,  # low enough to show
}
KIMI_K2 = V3 | {
    "model_type": "kimi_k2",
    "n_group": 1,
    "topk_group": 1,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "num_nextn_predict_layers": 0,
    "routed_scaling_factor": 2.827,
    "rope_scaling": yarn(32, beta_fast=1.0, mscale=1.0, mscale_all_dim=1.0),
}

FLOAT_CONFIGS: dict[str, Config] = {
    "qwen3_5_moe": QWEN3_5,
    "qwen3_5_moe_awkward": without(QWEN3_5, "layer_types") | AWKWARD_QWEN,
    "qwen4_exp": QWEN4,
    "qwen4_exp_awkward": without(QWEN4, "layer_types", "output_gate_type")
    | AWKWARD_QWEN
    | {
        "hc_count": 3,
        "norm_topk_prob": False,
        "indexer_budget": 40,
        "indexer_compress_ratio": 8,
        "ple_layer_ids": [3, 1],
        "ple_embed_dim": 45,
        "ple_conv_kernel_size": 2,
        "ngram_size": 4,
        "heads_per_ngram": 3,
        "make_ngram_vocab_size_divisible_by": 1,
        "split_ngram_parts": 7,
        "eos_token_id": [77, 1],
    },
    "glm_moe_dsa": GLM5,
    "glm5_next": GLM5_NEXT,
    "glm5_next_awkward": without(GLM5_NEXT, "indexer_types", "linear_attn_config", "qk_head_dim")
    | AWKWARD_LATENT
    | {
        "qk_rope_head_dim": 0,
        "rms_norm_eps": 1e-3,
        "index_topk": 48,
        "index_kpool": 16,
        "index_topk_pattern": "FFSF",
        "layer_types": ["linear_attention", "indexed_attention", "indexed_attention", "linear_attention"],
        "linear_num_heads": 3,
        "linear_head_dim": 19,
        "linear_conv_kernel_dim": 2,
        "linear_lower_bound": None,
    },
    "kimi_k2": KIMI_K2,
    "kimi_k25": KIMI_K2 | {"rms_norm_eps": 1e-5, "rope_scaling": yarn(64, mscale=1.0, mscale_all_dim=1.0)},
}

# For FP8: most matrices span several blocks of 128 each way, and end in a partial one.
WIDE_QWEN = {
    "hidden_size": 192,
    "head_dim": 48,
    "linear_key_head_dim": 40,
    "linear_value_head_dim": 24,
    "moe_intermediate_size": 160,
    "shared_expert_intermediate_size": 160,
    "num_experts": 6,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
}
WIDE_GLM = WIDE_LATENT | {"n_group": 1, "index_head_dim": 48, "mlp_layer_types": ["dense", "sparse"]}
FP8_CONFIGS: dict[str, Config] = {
    "qwen3_5_moe_fp8": QWEN3_5 | WIDE_QWEN,
    "qwen4_exp_fp8": QWEN4 | WIDE_QWEN | {"ple_layer_ids": [1]},
    "glm_moe_dsa_fp8": GLM5 | WIDE_GLM | {"indexer_types": ["full", "shared"]},
    "glm5_next_fp8": GLM5_NEXT
    | WIDE_GLM
    | {
        "qk_rope_head_dim": 0,
        "indexer_types": ["full"] * 2,
        "layer_types": ["linear_attention", "deepseek_sparse_attention"],
    },
    "kimi_k2_fp8": KIMI_K2 | WIDE_LATENT | {"n_group": 1},
}
