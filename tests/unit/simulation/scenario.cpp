#include "simulation/scenario.hpp"

#include <algorithm>
#include <limits>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/arithmetic.hpp"
#include "models/registry.hpp"
#include "simulation/faults.hpp"
#include "transport/channel.hpp"

namespace cleave::simulation {
namespace {

constexpr const char* kSparseModel = R"({
  "architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "torch_dtype": "bfloat16",
  "vocab_size": 97, "hidden_size": 40, "num_hidden_layers": 3, "mlp_only_layers": [1],
  "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 10,
  "intermediate_size": 136, "moe_intermediate_size": 16, "num_experts": 7, "num_experts_per_tok": 3
})";
constexpr const char* kDenseModel = R"({
  "architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "bfloat16",
  "vocab_size": 97, "hidden_size": 32, "num_hidden_layers": 2,
  "num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 264
})";
constexpr const char* kLatentModel = R"({
  "model_type": "deepseek_v32", "torch_dtype": "bfloat16",
  "vocab_size": 97, "hidden_size": 24, "num_hidden_layers": 2, "first_k_dense_replace": 1,
  "num_attention_heads": 3, "q_lora_rank": 8, "kv_lora_rank": 12, "qk_nope_head_dim": 6, "qk_rope_head_dim": 4,
  "v_head_dim": 6, "index_n_heads": 2, "index_head_dim": 8, "index_topk": 20, "n_group": 3, "topk_group": 2,
  "intermediate_size": 40, "moe_intermediate_size": 16, "n_routed_experts": 6, "num_experts_per_tok": 2
})";
constexpr const char* kCompressedModel = R"({
  "model_type": "deepseek_v4", "torch_dtype": "bfloat16",
  "vocab_size": 97, "hidden_size": 24, "num_hidden_layers": 2, "compress_ratios": [128, 4], "num_hash_layers": 1,
  "num_attention_heads": 2, "head_dim": 16, "qk_rope_head_dim": 4, "q_lora_rank": 8, "o_groups": 2, "o_lora_rank": 8,
  "sliding_window": 9, "index_n_heads": 2, "index_head_dim": 8, "index_topk": 5,
  "moe_intermediate_size": 16, "n_routed_experts": 5, "num_experts_per_tok": 2
})";
constexpr const char* kHybridModel = R"({
  "model_type": "qwen4_exp", "torch_dtype": "bfloat16", "eos_token_id": 1,
  "vocab_size": 97, "hidden_size": 24, "num_hidden_layers": 2, "full_attention_interval": 2, "hc_lowrank": 8,
  "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8, "linear_num_key_heads": 2,
  "linear_num_value_heads": 4, "linear_key_head_dim": 6, "linear_value_head_dim": 10, "indexer_n_heads": 2,
  "indexer_head_dim": 8, "indexer_budget": 20, "ple_layer_ids": [2], "heads_per_ngram": 2, "split_ngram_parts": 2,
  "ngram_vocab_size_base": 50, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16,
  "num_experts": 5, "num_experts_per_tok": 2
})";
constexpr const char* kMtpKeys = R"({"num_nextn_predict_layers": 1})";
constexpr const char* kDSparkKeys = R"({
  "dspark_block_size": 3, "dspark_noise_token_id": 96, "dspark_target_layer_ids": [0, 1], "dspark_markov_rank": 8
})";
constexpr int kContextPages = 3;

protocol::Settings random_settings(Dice& dice, const models::ModelShape& shape, int& pages,
                                   int& state_slots) {
  protocol::Settings settings{.speculation = {.is_on = false}};
  settings.numerics = {
      dice.pick({DType::bfloat16, DType::float16, DType::float32}),
      dice.pick({layers::Quantization::none, layers::Quantization::none, layers::Quantization::int8}),
      dice.one_in(2)};
  settings.ffn_ranks = dice.pick({0, 1, 1, 2, 2, 3, 4});
  settings.expert_copies = std::min(dice.pick({1, 2, 2, 3}), std::max(settings.ffn_ranks, 1));
  const int shards = dice.between(1, shape.heads);
  settings.tensor_parallel_size = shape.heads % shards == 0 ? shards : 1;
  settings.batch = {dice.pick({1, 2, 3, 16, 16}), dice.pick({1, 5, 37, 64, 512, 512})};
  settings.shared_experts_on_ffn = dice.one_in(2);
  settings.prefix_caching = !dice.one_in(4);
  settings.max_model_len = kContextPages * shape.cache.page_tokens;
  pages = kContextPages + dice.pick({0, 0, 1, 2, 20});
  state_slots = dice.pick({1, 3, 12});
  settings.ubatches = dice.pick({0, 1, 2, 3, transport::Channel::kSlots + 1, 7});
  settings.ubatch_split = dice.pick({scheduler::MicroBatchSplit::token, scheduler::MicroBatchSplit::token,
                                     scheduler::MicroBatchSplit::request});
  settings.ffn_cores_per_core = dice.pick({0.0, 0.5, 1.0, 3.0});
  return settings;
}

std::int64_t random_slot_bytes(Dice& dice, const models::ModelShape& shape,
                               const protocol::Settings& settings) {
  const std::int64_t per_token =
      std::ranges::max(shape.layers, {}, &placement::ExpertLayer::all_routes_per_token)
          .all_routes_per_token();
  const std::int64_t routes = per_token * dice.pick({1, 2, 3, 10, 50});
  return round_up(
      exchange::wire::slot_bytes_for(protocol::wire_format(settings.numerics, shape.hidden_size), routes),
      kCacheLineBytes);
}

/// Many end just short of a page's edge, so that the reply needs a page that may have to be taken from
/// another.
int random_prompt_length(Dice& dice, int page_tokens) {
  if (dice.one_in(2)) return dice.magnitude(6);
  const int edge = page_tokens * dice.pick({1, 1, 1, 1, 2, kContextPages});
  return std::min(edge + dice.between(-6, 1), kContextPages * page_tokens);
}

GenerationRequest random_request(Dice& dice, const models::ModelShape& shape) {
  const int vocab_size = shape.vocab_size;
  GenerationRequest request;
  request.prompt.resize(random_prompt_length(dice, shape.cache.page_tokens));
  const int common_tokens =
      dice.pick({0, 1, 2, kContextPages}) * shape.cache.page_tokens + dice.between(-1, 1);
  for (int at = 0; TokenId & token : request.prompt) {
    token = at < common_tokens ? at % vocab_size : dice.between(0, vocab_size - 1);
    ++at;
  }
  request.max_tokens = dice.between(0, dice.pick({14, 14, 24}));
  request.stop_tokens = {dice.between(0, vocab_size - 1), dice.between(0, vocab_size - 1)};
  request.sampling.temperature = dice.pick({0.0F, 1.5F});
  request.sampling.repetition_penalty = dice.pick({1.0F, 1.3F});
  request.sampling.seed = dice.between(0, 1000);
  if (!dice.one_in(8)) {
    request.logprobs = dice.between(0, 2);
    request.score_prompt = dice.one_in(3);
  }
  return request;
}

std::vector<TokenId> random_prediction(Dice& dice, const GenerationUpdate& reply) {
  const int tokens_per_edit = dice.pick({2, 6, 6, 1000});
  std::vector<TokenId> prediction;
  for (const ScoredToken& token : reply.tokens) {
    const bool is_edited = dice.one_in(tokens_per_edit);
    if (is_edited && !dice.one_in(4)) prediction.push_back(dice.between(0, 9));
    if (!is_edited || dice.one_in(4)) prediction.push_back(token.id);
  }
  return prediction;
}

void deal(Dice& dice, protocol::Role role, int teams, int ranks_in_team, std::vector<Guest>& hosts) {
  while (teams > 0) {
    const int taken = dice.between(1, teams);
    hosts.push_back({role, taken * ranks_in_team, dice.between(0, 3)});
    teams -= taken;
  }
}

/// Leaves the front end all the ranks, or some of the replicas.
std::vector<Guest> random_hosts(Dice& dice, planning::ClusterOptions& options) {
  std::vector<Guest> hosts;
  options.afd_port = 1;
  if (dice.one_in(3)) return hosts;
  const int shards = options.settings.tensor_parallel_size;
  const int own_replicas = dice.between(0, options.replicas);
  options.role = planning::HostRole::attention;
  options.local_ranks = own_replicas * shards;
  deal(dice, protocol::Role::attention, options.replicas - own_replicas, shards, hosts);
  deal(dice, protocol::Role::ffn, options.settings.ffn_ranks, 1, hosts);
  return hosts;
}

}  // namespace

Scenario::Scenario(Dice& dice, const Device& device)
    : config(parse_json(dice.pick({kDenseModel, kSparseModel, kSparseModel, kLatentModel, kCompressedModel,
                                   kCompressedModel, kHybridModel}),
                        "the model"),
             "the model"),
      architecture(models::read_architecture(config)),
      checkpoint(checkpoint::make_dummy_checkpoint(config)) {
  const models::ModelShape shape = architecture->shape();
  const protocol::Settings& settings = plan.settings = random_settings(dice, shape, pages_, state_slots_);
  plan.replicas = dice.pick({1, 1, 2, 2, 3, 4});
  plan.rank_timeout_seconds = kRankTimeoutTicks * kSecondsPerTick;
  complete_plan(device);
  hosts = random_hosts(dice, plan);
  peer_slot_bytes = dice.pick({512, 1024, 8192});
  slot_bytes = random_slot_bytes(dice, shape, settings);
  unit_cost = dice.pick({1.0, 5e4, 5e5, std::numeric_limits<double>::infinity()});

  const int last_arrival = dice.magnitude(dice.pick({12, 18}));
  visits.resize(dice.between(1, 4 + 2 * plan.replicas));
  // All links are alike here. But one over UCX needs its ranks to listen first, which is a step of its own.
  if (visits.size() % 2 == 0) plan.transport = planning::TransportChoice::ucx;
  for (Visit& visit : visits) {
    visit = {random_request(dice, shape), dice.between(0, last_arrival)};
    if (dice.one_in(5)) visit.patience = 8 * dice.magnitude(11);
  }
  // A prompt as long as can be, for the others to pass.
  if (Visit& visit = visits.back(); dice.one_in(2)) {
    visit.request.prompt.resize(settings.max_model_len - dice.between(0, 9), 1);
    visit.arrival = std::max(visits.front().arrival + dice.between(-300, 300), 0);
  }
  faults = dice.pick({0, 1, 3, 6, 8});
  if (dice.one_in(10)) {
    victim = settings.ffn_ranks > 0 && dice.one_in(2) ? protocol::Role::ffn : protocol::Role::attention;
    visits.front().request.sampling.seed = kDeadlySeed;
    faults = dice.pick({0, 0, 2});
  }
}

void Scenario::crowd(Dice& dice) {
  pages_ = kContextPages;
  state_slots_ = plan.settings.batch.sequences = kContextPages;
  for (Visit& visit : visits) {
    visit.arrival = 0;
    visit.request.prompt.resize(plan.shape.cache.page_tokens - dice.between(1, 6), 1);
  }
}

void Scenario::spread(Dice& dice, const Device& device) {
  is_elastic = true;
  protocol::Settings& settings = plan.settings;
  settings.tensor_parallel_size = dice.between(1, architecture->shape().heads);
  settings.shard_shares.resize(dice.one_in(3) ? 0 : settings.tensor_parallel_size);
  for (int& share : settings.shard_shares) share = dice.between(1, 4);
  complete_plan(device);

  plan.replicas = std::min(plan.replicas, 2);
  plan.role = planning::HostRole::attention;
  plan.local_ranks = dice.between(0, settings.tensor_parallel_size);
  plan.local_ffn_ranks = std::min(dice.between(0, 1), settings.ffn_ranks);
  hosts.clear();
  deal(dice, protocol::Role::attention, plan.attention_ranks() - *plan.local_ranks, 1, hosts);
  deal(dice, protocol::Role::ffn, settings.ffn_ranks - plan.local_ffn_ranks, 1, hosts);
  // Requests keep coming while hosts do.
  for (Visit& visit : std::span(visits).subspan(visits.size() / 2)) visit.arrival += dice.magnitude(17);
}

void Scenario::speculate(Dice& dice, const Device& device, const Replies& replies) {
  plan.settings.speculation = {.fixed_tokens = dice.pick({0, 1, 3, 7, 12}), .loads_drafter = !dice.one_in(4)};
  Json values = config.json();
  values.update(
      Json::parse(values["model_type"] == "deepseek_v4" && dice.one_in(2) ? kDSparkKeys : kMtpKeys));
  config = {values, "the model"};
  checkpoint = checkpoint::make_dummy_checkpoint(config);
  complete_plan(device);
  for (const auto& [id, reply] : replies) {
    if (!dice.one_in(4)) visits[id].request.prediction = random_prediction(dice, reply);
  }
}

void Scenario::complete_plan(const Device& device) {
  protocol::Settings& settings = plan.settings;
  architecture = models::read_architecture(config, settings.speculation);
  const cache::CacheLayout layout = architecture->shape().cache;
  settings.kv_cache_bytes = pages_ * layout.page_bytes(device, settings.numerics.dtype) +
                            state_slots_ * layout.state_bytes(settings.numerics.dtype);
  plan.shape = architecture->shape(settings.shard());
  plan.weights = models::measure_weights(*architecture, *checkpoint, settings.numerics,
                                         {plan.shape.layers, settings.placement_options()}, settings.shard());
}

std::string Scenario::describe() const {
  const protocol::Settings& settings = plan.settings;
  return fmt::format(
      "{} in {}, quantization {}, int8 wire {}; {} replicas of {} ranks, each expert on {} of {} FFN ranks, "
      "{} more hosts{}, {} micro-batches by {}; slots of {} bytes, units of {}; batches of {} sequences and "
      "{} "
      "tokens, a cache of {} bytes; drafts of up to {} tokens, {} drafter; {} requests{}, {} faults",
      config.text("model_type", ""), name_of(settings.numerics.dtype),
      name_of(settings.numerics.quantization), settings.numerics.int8_wire, plan.replicas,
      settings.tensor_parallel_size, settings.expert_copies, settings.ffn_ranks, hosts.size(),
      is_elastic ? fmt::format(" that come and go, shares of [{}]", fmt::join(settings.shard_shares, ", "))
                 : "",
      settings.ubatches, settings.ubatch_split == scheduler::MicroBatchSplit::token ? "token" : "request",
      slot_bytes, unit_cost, settings.batch.sequences, settings.batch.tokens, settings.kv_cache_bytes,
      settings.speculation.max_tokens(), plan.shape.drafter ? name_of(plan.shape.drafter->kind) : "no",
      visits.size(), victim ? " of which one is deadly" : "", faults);
}

}  // namespace cleave::simulation
