#include "protocol/message_checks.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "transport/shared_memory.hpp"

namespace cleave::protocol {
namespace {

// Far above any real value, and low enough that no sum or product of them overflows.
constexpr int kMaxRanks = 1 << 16;
constexpr int kMaxShare = 1 << 16;
constexpr int kMaxCount = 1 << 30;
constexpr std::int64_t kMaxBytes = std::int64_t{1} << 53;
constexpr std::int64_t kMaxInOneReport = std::int64_t{1} << 44;
constexpr double kMaxSeconds = 1e9;
constexpr std::size_t kMaxFabricIdBytes = 1024;

void require(bool holds, const char* field) {
  if (!holds) throw Error("a control message has a bad {}", field);
}

/// Fails for a NaN too.
template <typename Number>
void require_between(Number value, std::type_identity_t<Number> min, std::type_identity_t<Number> max,
                     const char* field) {
  require(value >= min && value <= max, field);
}

/// Names go into logs and metric labels, so they must be short and printable.
void require_name(const std::string& name, const char* field) {
  constexpr std::size_t kMaxNameBytes = 256;
  const auto is_printable = [](char letter) { return letter >= ' ' && letter <= '~'; };
  require(name.size() <= kMaxNameBytes && std::ranges::all_of(name, is_printable), field);
}

void require_tokens(std::span<const TokenId> tokens, int vocab_size) {
  for (const TokenId token : tokens) require_between(token, 0, vocab_size - 1, "token");
}

}  // namespace

void check_request(const GenerationRequest& request, const Progress& progress, int vocab_size,
                   int max_model_len) {
  const std::int64_t replied = std::ssize(progress.reply);
  require(!request.prompt.empty() && std::ssize(request.prompt) + replied <= max_model_len, "prompt length");
  require(request.max_tokens >= 0 && (replied == 0 || replied < request.max_tokens), "max_tokens");
  require(progress.scored >= 0 && progress.scored < std::ssize(request.prompt), "progress");
  require(request.logprobs.value_or(0) >= 0, "logprobs");
  require_between<std::int64_t>(request.preamble_tokens, 0, std::ssize(request.prompt), "preamble");
  for (const auto* tokens : {&request.prompt, &request.stop_tokens, &request.prediction, &progress.reply})
    require_tokens(*tokens, vocab_size);

  const SamplingOptions& sampling = request.sampling;
  for (const auto& [token, bias] : sampling.logit_bias)
    require(token >= 0 && token < vocab_size && !std::isnan(bias), "logit_bias");
  require(sampling.temperature >= 0 && sampling.repetition_penalty >= 0, "temperature or penalty");
  require(std::isfinite(sampling.presence_penalty) && std::isfinite(sampling.frequency_penalty), "penalty");
  require_between(sampling.top_p, 0, 1, "top_p");
  require_between(sampling.min_p, 0, 1, "min_p");
}

void check_update(const GenerationUpdate& update, const GenerationRequest& request, const Progress& progress,
                  int vocab_size) {
  const std::int64_t to_score = request.score_prompt ? std::ssize(request.prompt) - 1 : 0;
  const std::int64_t scored = progress.scored + std::ssize(update.prompt);
  const bool has_reply =
      !update.tokens.empty() || (update.finish != FinishReason::none && update.finish != FinishReason::error);
  require(has_reply ? scored == to_score : scored <= to_score, "number of scored tokens");
  const std::int64_t replied = std::ssize(progress.reply) + std::ssize(update.tokens);
  const bool goes_on = update.finish == FinishReason::none && !update.tokens.empty();
  require(replied + (goes_on ? 1 : 0) <= request.max_tokens, "number of tokens");
  require(update.cached_tokens >= 0 && update.cached_tokens <= std::ssize(request.prompt) + replied,
          "number of cached tokens");
  require_between(update.prefilled_tokens.value_or(0), 0, std::ssize(request.prompt) - 1, "progress");
  if (const std::optional<VerifiedDraft>& draft = update.draft) {
    require_between(draft->tokens, 1, SpeculationOptions::kMaxFixedTokens, "draft");
    require_between<std::int64_t>(draft->accepted, 0,
                                  std::min<std::int64_t>(draft->tokens, std::ssize(update.tokens)), "draft");
  }
  for (const auto* tokens : {&update.prompt, &update.tokens}) {
    for (const ScoredToken& token : *tokens) {
      require_tokens({&token.id, 1}, vocab_size);
      require(std::ssize(token.top) <= request.logprobs.value_or(0), "number of alternatives");
      for (const TokenLogprob& other : token.top) require_tokens({&other.id, 1}, vocab_size);
    }
  }
}

namespace {

void check_fields(const auto& /*message*/) {}

void check_fields(const Settings& settings) {
  require(!is_quantized(settings.numerics.dtype), "dtype");
  require_between(settings.tensor_parallel_size, 1, kMaxRanks, "number of shards");
  const std::vector<int>& shares = settings.shard_shares;
  require(shares.empty() || std::ssize(shares) == settings.tensor_parallel_size, "number of shares");
  for (const int share : shares) require_between(share, 1, kMaxShare, "share");
  require_between(settings.ffn_ranks, 0, kMaxRanksPerRole, "number of FFN ranks");
  require_between(settings.expert_copies, 1, std::max(settings.ffn_ranks, 1), "number of expert copies");
  require(settings.batch.sequences > 0 && settings.batch.tokens > 0, "batch limit");
  require(settings.max_model_len >= 0 && settings.ubatches >= 0, "context or number of micro-batches");
  require_between(settings.kv_cache_bytes, 0, std::numeric_limits<std::int64_t>::max(), "cache size");
  require(settings.disk_cache.max_bytes >= 0, "size of the disk cache");
  require_between(settings.ffn_cores_per_core, 0, kMaxCount, "ratio of cores");
  require_between(settings.speculation.fixed_tokens, 0, SpeculationOptions::kMaxFixedTokens,
                  "length of drafts");
  for (const int slots : settings.resident_slots)
    require_between(slots, 0, kMaxCount, "number of resident experts");
}

void check_fields(const transport::FabricMember& fabric) {
  require_between(fabric.members, 2, kMaxRanks, "number of ranks");
  require_between(fabric.ffn_ranks, 1, fabric.members - 1, "number of FFN ranks");
  require_between(fabric.member, 0, fabric.members - 1, "member");
  require_between(fabric.window_bytes, transport::window_bytes_for(1),
                  transport::FabricMember::kMaxWindowBytes, "window size");
}

void check_fields(const std::vector<NumaNode>& nodes) {
  require(std::ssize(nodes) <= kMaxRanks, "number of NUMA nodes");
  for (int cores = 0; const NumaNode& node : nodes) {
    require_between(node.index, 0, kMaxRanks, "NUMA node");
    require_between(node.cores, 1, kMaxRanks - cores, "number of cores");
    cores += node.cores;
  }
}

void check_fields(const Assignment& assignment) {
  const Settings& settings = assignment.settings;
  check_fields(settings);
  const int partitions = assignment.placement.ffn_ranks();
  require_between(partitions, settings.ffn_ranks, kMaxRanksPerRole, "placement");
  require_between(assignment.shard, 0, settings.tensor_parallel_size - 1, "shard");
  if (assignment.role == Role::ffn) require_between(assignment.partition, 0, partitions - 1, "partition");
  require(std::ssize(assignment.shards_beside) <= partitions, "number of partitions");
  for (const std::vector<int>& shards : assignment.shards_beside) {
    require(std::ranges::adjacent_find(shards, std::greater_equal{}) == shards.end(), "order of shards");
    for (const int shard : shards) require_between(shard, 0, settings.tensor_parallel_size - 1, "shard");
  }
  require_between(assignment.device.threads, 0, kMaxRanks, "number of threads");
  require_between(settings.projected_threads, 0, kMaxRanks, "number of threads");
  require_between(assignment.threads, 1, kMaxRanks, "number of threads");
  check_fields(assignment.numa_nodes);
  require(assignment.device.gpu ? *assignment.device.gpu >= 0 : !assignment.fabric, "GPU");
  if (assignment.fabric) check_fields(*assignment.fabric);
}

void check_fields(const Start& start) { check_fields(start.assignment); }

void check_fields(const Place& place) {
  require_between(place.placement.ffn_ranks(), 1, kMaxRanksPerRole, "placement");
}

void check_fields(const Connect& order) {
  require_between(order.peer_partition, 0, kMaxRanksPerRole - 1, "partition");
  require(order.window_bytes > 0 && transport::slot_bytes_in(order.window_bytes) > 0, "window size");
}

void check_fields(const Heartbeat& heartbeat) {
  require_between(heartbeat.microseconds, 0, kMaxBytes, "time");
}

void check_fields(const Endpoints& endpoints) {
  require(endpoints.pid > 0, "pid");
  require_name(endpoints.mailbox, "mailbox");
  require_name(endpoints.ucx_ip, "address");
  require(endpoints.fabric_id.size() <= kMaxFabricIdBytes, "fabric id");
}

void check_fields(const Loaded& loaded) {
  require_name(loaded.device, "device");
  require_between(loaded.threads, 1, kMaxRanks, "number of threads");
  check_fields(loaded.numa_nodes);
  const CacheSize& cache = loaded.cache;
  for (const int count : {cache.pages, cache.state_slots, cache.max_model_len})
    require_between(count, 0, kMaxCount, "cache size");
  require_between(cache.page_bytes, 0, kMaxBytes / (cache.pages + 1), "page size");
  require_between(cache.state_bytes, 0, kMaxBytes / (cache.state_slots + 1), "size of the recurrent state");
}

void check_fields(const LinkEvent& event) { require_name(event.endpoint, "endpoint"); }

void check_fields(const Status& status) {
  const Activity& activity = status.activity;
  for (const double seconds : {status.asked_at, activity.busy_seconds, activity.waiting_seconds})
    require_between(seconds, 0, kMaxSeconds, "time");
  for (const std::int64_t count : {activity.sent_bytes, activity.received_bytes, activity.preemptions,
                                   activity.restored_tokens, activity.resident_routes, status.failovers})
    require_between(count, 0, kMaxInOneReport, "count");
  for (const int count : {activity.running_requests, activity.waiting_requests})
    require_between(count, 0, kMaxCount, "number of requests");
  require_between(activity.cache_use, 0, 1, "cache use");
  for (const ExpertUse& use : status.experts) require_between(use.routes, 0, kMaxInOneReport, "count");
  for (const Span& span : status.spans) {
    require_between(span.end_microseconds, 0, kMaxBytes, "time");
    require_between(span.start_microseconds, 0, span.end_microseconds, "time");
    require_between(span.ubatch, 0, kMaxCount, "micro-batch");
  }
}

void check_fields(const Welcome& welcome) {
  require_between(welcome.rank_timeout_seconds, 1e-3, kMaxSeconds, "timeout");
}

void check_fields(const Offer& offer) {
  const HostFacts& host = offer.host;
  require_between(offer.ranks, 0, kMaxRanks, "number of ranks");
  require(std::ssize(offer.partitions) <= kMaxRanks && std::ssize(offer.cached_partitions) <= kMaxRanks,
          "number of ranks");
  if (offer.placement) {
    check_fields(Place{*offer.placement});
    require_between(offer.placement->version(), 1, kMaxCount, "placement");
  }
  require_between(offer.first_shard.value_or(0), 0, kMaxRanks, "shard");
  for (const std::string* name : {&host.name, &host.ip, &host.probe_socket}) require_name(*name, "name");
  for (const std::string& isa : host.instruction_sets) require_name(isa, "name");
  require_between(host.cores, 1, kMaxRanks, "number of cores");
  require_between(host.threads, 0, kMaxRanks, "number of threads");
  check_fields(host.numa_nodes);
  require(host.free_memory_bytes >= 0 && host.expert_memory_bytes >= 0, "memory size");
  require(std::ssize(host.gpus) <= kMaxRanks, "number of GPUs");
  for (const GpuFacts& gpu : host.gpus) {
    require_name(gpu.id, "name");
    require_between(gpu.free_bytes, 0, kMaxBytes, "memory size");
  }
}

void check_chunk(const StepPlan::Chunk& chunk, int vocab_size, const cache::CacheCapacity& cache) {
  const cache::SequenceBlocks& blocks = chunk.blocks;
  const std::int64_t tokens = std::ssize(chunk.tokens);
  require(chunk.outputs >= 0 && chunk.outputs <= tokens, "number of tokens");
  require_between<std::int64_t>(chunk.first_position, 0,
                                std::ssize(blocks.pages) * cache.page_tokens - tokens, "position");
  require_tokens(chunk.tokens, vocab_size);
  require_tokens(chunk.history, vocab_size);
  for (const int page : blocks.pages) require_between(page, 0, cache.pages - 1, "page");
  require(blocks.state_slot.has_value() == (cache.state_slots > 0), "state slot");
  const auto check_slot = [&](int slot) { require_between(slot, 0, cache.state_slots - 1, "state slot"); };
  if (blocks.state_slot) check_slot(*blocks.state_slot);
  if (blocks.resumes_from) check_slot(*blocks.resumes_from);
  for (const cache::StateSnapshot& snapshot : blocks.snapshots) {
    check_slot(snapshot.from);
    check_slot(snapshot.to);
  }
}

constexpr auto kCheckKind = [](const auto& kind) { check_fields(kind); };

}  // namespace

void check(const Command& command) { std::visit(kCheckKind, command); }
void check(const Report& report) { std::visit(kCheckKind, report); }
void check(const HostMessage& message) { std::visit(kCheckKind, message); }

void check(const Turn& turn, int vocab_size, const cache::CacheCapacity& cache) {
  for (const std::vector<StepPlan::Chunk>& ubatch : turn.plan.ubatches) {
    require(!ubatch.empty(), "micro-batch");
    for (const StepPlan::Chunk& chunk : ubatch) {
      require(turn.plan.continues || !chunk.tokens.empty(), "number of tokens");
      check_chunk(chunk, vocab_size, cache);
    }
  }
  for (const Rollback& rollback : turn.rollbacks)
    require_between(rollback.position, 0, kMaxCount, "position");
  if (const std::optional<BlockCopy>& copy = turn.copy) {
    require_between(copy->block.index, 0, (copy->block.is_state ? cache.state_slots : cache.pages) - 1,
                    "block");
    require_between(copy->offset, 0, kMaxBytes, "offset");
  }
}

}  // namespace cleave::protocol
