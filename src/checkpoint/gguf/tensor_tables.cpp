#include "checkpoint/gguf/tensor_tables.hpp"

#include <span>

namespace cleave::checkpoint {
namespace {

constexpr GgufFusion kFusedQkv{"attn_qkv", {"attn_q", "attn_k", "attn_v"}, &GgufSizes::kv_cols};

constexpr GgufFusion kQwen4Fusions[] = {
    {"attn_qkv_gate", {"attn_qkv", "attn_gate"}, &GgufSizes::value_cols},
    {"ssm_beta_alpha", {"ssm_beta", "ssm_alpha"}, &GgufSizes::value_heads},
    {"hc_attn_down_inject", {"hc_attn_down", "hc_attn_inject"}, &GgufSizes::residual_streams},
    {"hc_ffn_down_inject", {"hc_ffn_down", "hc_ffn_inject"}, &GgufSizes::residual_streams},
    {"nextn.eh_proj", {"nextn.e_proj", "nextn.h_proj"}, &GgufSizes::hidden_size, /*by_columns=*/true},
};

constexpr GgufRenaming kCommonNames[] = {
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"rope_freqs.weight", "model.rope_freqs"},
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_output", "self_attn.o_proj"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
    {"ffn_gate_exps.weight", "mlp.experts.gate_proj"},
    {"ffn_up_exps.weight", "mlp.experts.up_proj"},
    {"ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"},
    {"ffn_down_exps.weight", "mlp.experts.down_proj"},
    {"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
    {"ffn_down_shexp", "mlp.shared_experts.down_proj"},
};

constexpr GgufRenaming kLlamaNames[] = {
    {"attn_q", "self_attn.q_proj", split_rotary_pairs},
    {"attn_k", "self_attn.k_proj", split_rotary_pairs},
};

constexpr GgufRenaming kMlaNames[] = {
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_a_norm", "self_attn.q_a_layernorm"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
    {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
    {"attn_kv_b", "self_attn.kv_b_proj"},
    // The halves of kv_b_proj stay apart, since MLA wants the first transposed, as it is here.
    {"attn_k_b", "self_attn.k_b_proj"},
    {"attn_v_b", "self_attn.v_b_proj"},
    {"indexer.attn_q_b", "self_attn.indexer.wq_b"},
    {"indexer.attn_k", "self_attn.indexer.wk"},
    {"indexer.k_norm", "self_attn.indexer.k_norm"},
    {"indexer.proj", "self_attn.indexer.weights_proj"},
    {"nextn.enorm", "enorm"},
    {"nextn.hnorm", "hnorm"},
    {"nextn.eh_proj", "eh_proj"},
    {"nextn.shared_head_norm", "shared_head.norm"},
};

constexpr GgufRenaming kGlm5NextNames[] = {
    {"ssm_conv1d_q", "self_attn.q_conv1d"},
    {"ssm_conv1d_k", "self_attn.k_conv1d"},
    {"ssm_conv1d_v", "self_attn.v_conv1d"},
    {"ssm_beta", "self_attn.b_proj"},
    {"ssm_f_a", "self_attn.f_a_proj"},
    {"ssm_f_b", "self_attn.f_b_proj"},
    {"ssm_g_a", "self_attn.g_a_proj"},
    {"ssm_g_b", "self_attn.g_b_proj"},
    {"ssm_a", "self_attn.A_log", log_of_rates},
    {"ssm_dt.bias", "self_attn.dt_bias"},
    {"ssm_norm", "self_attn.o_norm"},
    {"indexer_compressor_gate.weight", "self_attn.indexer.index_kpool_compress_gate"},
    {"indexer_compressor_ape.weight", "self_attn.indexer.index_kpool_compress_ape"},
    {"hc_attn_fn.weight", "hc_attn_fn"},
    {"hc_attn_base.weight", "hc_attn_base"},
    {"hc_attn_scale.weight", "hc_attn_scale"},
    {"hc_ffn_fn.weight", "hc_ffn_fn"},
    {"hc_ffn_base.weight", "hc_ffn_base"},
    {"hc_ffn_scale.weight", "hc_ffn_scale"},
};

constexpr GgufRenaming kDeepseekV4Names[] = {
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_a_norm", "self_attn.q_a_norm"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"attn_kv", "self_attn.kv_proj"},
    {"attn_kv_a_norm", "self_attn.kv_norm"},
    {"attn_sinks.weight", "self_attn.sinks"},
    {"attn_output_a", "self_attn.o_a_proj"},
    {"attn_output_b", "self_attn.o_b_proj"},
    {"attn_compressor_kv", "self_attn.compressor.kv_proj"},
    {"attn_compressor_gate", "self_attn.compressor.gate_proj"},
    {"attn_compressor_ape.weight", "self_attn.compressor.position_bias"},
    {"attn_compressor_norm", "self_attn.compressor.kv_norm"},
    {"indexer.attn_q_b", "self_attn.compressor.indexer.q_b_proj"},
    {"indexer.proj", "self_attn.compressor.indexer.scorer.weights_proj"},
    {"indexer_compressor_kv", "self_attn.compressor.indexer.kv_proj"},
    {"indexer_compressor_gate", "self_attn.compressor.indexer.gate_proj"},
    {"indexer_compressor_ape.weight", "self_attn.compressor.indexer.position_bias"},
    {"indexer_compressor_norm", "self_attn.compressor.indexer.kv_norm"},
    {"ffn_gate_tid2eid.weight", "mlp.gate.tid2eid"},
    {"exp_probs_b_vl.bias", "mlp.gate.bias_vl"},
    {"hc_attn_fn.weight", "attn_hc.fn"},
    {"hc_attn_base.weight", "attn_hc.base"},
    {"hc_attn_scale.weight", "attn_hc.scale"},
    {"hc_ffn_fn.weight", "ffn_hc.fn"},
    {"hc_ffn_base.weight", "ffn_hc.base"},
    {"hc_ffn_scale.weight", "ffn_hc.scale"},
    {"output_hc_fn.weight", "model.hc_head.hc_fn"},
    {"output_hc_base.weight", "model.hc_head.hc_base"},
    {"output_hc_scale.weight", "model.hc_head.hc_scale"},
};

constexpr GgufRenaming kQwenHybridNames[] = {
    {"output_norm", "model.norm", less_one},
    {"attn_norm", "input_layernorm", less_one},
    {"post_attention_norm", "post_attention_layernorm", less_one},
    {"attn_q_norm", "self_attn.q_norm", less_one},
    {"attn_k_norm", "self_attn.k_norm", less_one},
    {"attn_qkv", "linear_attn.in_proj_qkv", group_last_rows},
    {"attn_gate", "linear_attn.in_proj_z", group_value_rows},
    {"ssm_beta", "linear_attn.in_proj_b", group_value_rows},
    {"ssm_alpha", "linear_attn.in_proj_a", group_value_rows},
    {"ssm_conv1d", "linear_attn.conv1d", group_last_rows},
    {"ssm_a", "linear_attn.A_log", grouped_log_of_rates},
    {"ssm_dt.bias", "linear_attn.dt_bias", group_value_rows},
    {"ssm_norm", "linear_attn.norm"},
    {"ssm_out", "linear_attn.out_proj", group_value_cols},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
    {"nextn.enorm", "mtp.pre_fc_norm_embedding", less_one},
    {"nextn.hnorm", "mtp.pre_fc_norm_hidden", less_one},
    {"nextn.eh_proj", "mtp.fc"},
    {"nextn.shared_head_norm", "mtp.norm", less_one},
};

constexpr GgufRenaming kQwen4Names[] = {
    {"output_hc_norm", "model.hyper_connection_mixer.hc_norm", less_one},
    {"output_hc_down", "model.hyper_connection_mixer.input_mix_weight_down"},
    {"output_hc_up", "model.hyper_connection_mixer.input_mix_weight_up"},
    {"hc_attn_norm", "attn_hyper_connection.hc_norm", less_one},
    {"hc_attn_down", "attn_hyper_connection.input_mix_weight_down"},
    {"hc_attn_up", "attn_hyper_connection.input_mix_weight_up"},
    {"hc_attn_inject", "attn_hyper_connection.block_inject_weight"},
    {"hc_ffn_norm", "mlp_hyper_connection.hc_norm", less_one},
    {"hc_ffn_down", "mlp_hyper_connection.input_mix_weight_down"},
    {"hc_ffn_up", "mlp_hyper_connection.input_mix_weight_up"},
    {"hc_ffn_inject", "mlp_hyper_connection.block_inject_weight"},
    {"indexer.q_proj", "self_attn.indexer.index_qk_proj"},
    {"indexer.k_proj", "self_attn.indexer.index_qk_proj"},
    {"indexer.q_norm", "self_attn.indexer.q_layernorm", less_one},
    {"indexer.k_norm", "self_attn.indexer.k_layernorm", less_one},
    {"per_layer_token_embd", "ple.ple_embedding.ngram_embedding"},
    {"ple_key", "ple.key_proj"},
    {"ple_value", "ple.value_proj"},
    {"ple_norm_key", "ple.norm_key", less_one},
    {"ple_norm_query", "ple.norm_query", less_one},
    {"ple_norm_conv", "ple.norm_conv", less_one},
    {"ple_conv1d", "ple.conv1d"},
    {"nextn.e_proj", "mtp.fc_embedding"},
    {"nextn.h_proj", "mtp.fc_hidden"},
    {"nextn.hc_head_norm", "mtp.hyper_connection_mixer.hc_norm", less_one},
    {"nextn.hc_head_down", "mtp.hyper_connection_mixer.input_mix_weight_down"},
    {"nextn.hc_head_up", "mtp.hyper_connection_mixer.input_mix_weight_up"},
};

}  // namespace

GgufTables tables_for(GgufArchitecture architecture) {
  GgufTables tables{{kFusedQkv}};
  const auto add = [&](std::span<const GgufRenaming> names) {
    tables.renamings.insert(tables.renamings.end(), names.begin(), names.end());
  };
  switch (architecture) {
    using enum GgufArchitecture;
    case olmoe:
    case qwen3moe: break;
    case llama:
    case granitemoe: add(kLlamaNames); break;
    case glm5_next: add(kGlm5NextNames); [[fallthrough]];
    case deepseek2:
    case deepseek32:
    case glm_dsa: add(kMlaNames); break;
    case deepseek4: add(kDeepseekV4Names); break;
    case qwen4exp:
      tables.fusions.insert(tables.fusions.end(), std::begin(kQwen4Fusions), std::end(kQwen4Fusions));
      add(kQwen4Names);
      [[fallthrough]];
    case qwen35moe:
      add(kQwenHybridNames);
      tables.drafter_prefix = "mtp.layers.";
      break;
  }
  add(kCommonNames);
  return tables;
}

}  // namespace cleave::checkpoint
