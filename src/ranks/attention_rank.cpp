#include "ranks/attention_rank.hpp"

#include <algorithm>
#include <bit>
#include <functional>

#include "base/arithmetic.hpp"
#include "base/byte_size.hpp"
#include "base/log.hpp"

namespace cleave {
namespace {

/// As many pages as the budget buys or the batch limits can use, and the longest sequence that they hold.
protocol::CacheSize size_cache(const Device& device, const ModelShape& shape, const Settings& settings) {
  const std::int64_t page_bytes =
      device.page_bytes(shape.kv_shape(settings.numerics.dtype)) * std::ssize(shape.layers);
  const std::int64_t affordable = settings.kv_cache_bytes / page_bytes;
  const std::int64_t needed = std::max(ceil_div(settings.max_model_len, kPageTokens), 1);
  if (affordable < needed) {
    throw Error("a KV cache of {} holds {} tokens, and {} need {}; raise --kv-cache-memory or lower --max-model-len",
                format_byte_size(settings.kv_cache_bytes), affordable * kPageTokens, needed * kPageTokens,
                format_byte_size(needed * page_bytes));
  }
  const int wanted = settings.max_model_len > 0 ? settings.max_model_len : shape.max_positions;
  const std::int64_t usable = std::int64_t{settings.batch.sequences} * ceil_div(wanted, kPageTokens);
  const std::int64_t pages = std::min({affordable, usable, std::int64_t{1} << 24});
  return {static_cast<int>(pages), page_bytes, static_cast<int>(std::min<std::int64_t>(wanted, pages * kPageTokens))};
}

}  // namespace

AttentionRank::AttentionRank(const Architecture& architecture, const WeightLoader& loader,
                             const Settings& settings, FrontEnd& front_end, Channels channels)
    : device_(loader.device),
      front_end_(front_end),
      shape_(architecture.shape()),
      cache_size_(size_cache(device_, shape_, settings)),
      cache_(device_, shape_.kv_shape(settings.numerics.dtype), static_cast<int>(shape_.layers.size()), cache_size_.pages),
      scheduler_(settings.batch, cache_size_.pages),
      model_(architecture.load_model(loader)),
      placement_(shape_.layers, settings.ffn_ranks),
      local_experts_(placement_, Placement::kAttention, std::bind_front(&Architecture::load_expert, &architecture, loader)),
      experts_(device_, placement_, local_experts_, {settings.numerics.dtype, shape_.hidden_size}, std::move(channels)) {}

bool AttentionRank::step() {
  if (!pass_) {
    take_commands();  // only between passes, so that no cancellation frees a page in use
    if (!schedule_stage()) return false;
    pass_.emplace(*model_, static_cast<int>(shape_.layers.size()), cache_, experts_, stage_);
  }
  const bool advanced = pass_->advance();
  if (pass_->is_done()) {
    pass_.reset();
    sample_outputs();
  }
  return advanced;
}

void AttentionRank::take_commands() {
  while (std::optional<protocol::Command> command = front_end_.receive()) {
    if (auto* submit = std::get_if<protocol::Submit>(&*command)) {
      const int tokens = static_cast<int>(submit->request.prompt.size());
      requests_.try_emplace(submit->id, std::move(submit->request), cache_size_.max_model_len);
      scheduler_.add(submit->id, tokens);
    } else {
      forget(std::get<protocol::Cancel>(*command).id);
    }
  }
}

void AttentionRank::forget(RequestId id) {
  if (requests_.erase(id) > 0) scheduler_.remove(id);
}

bool AttentionRank::schedule_stage() {
  stage_.clear();
  owner_of_output_.clear();
  const std::uint64_t preemptions_before = scheduler_.preemptions();
  for (const Scheduler::Slice& slice : scheduler_.schedule()) {
    const RequestState& request = requests_.at(slice.id);
    const int outputs = std::clamp(slice.first_position + slice.tokens - request.next_position(), 0, slice.tokens);
    stage_.append(request.tokens().subspan(slice.first_position, slice.tokens), slice.first_position, slice.pages, outputs);
    owner_of_output_.insert(owner_of_output_.end(), outputs, slice.id);
  }
  // Each time that the count doubles, so that a long shortage does not fill the log.
  if (std::bit_width(scheduler_.preemptions()) > std::bit_width(preemptions_before)) {
    log::warning("the KV cache is full, and preempts requests ({} so far); --kv-cache-memory makes it larger",
                 scheduler_.preemptions());
  }
  return !stage_.tokens.empty();
}

void AttentionRank::sample_outputs() {
  constexpr int kRowsAtOnce = 48;  // all logits of a scored prompt could take gigabytes
  const std::size_t vocab_size = shape_.vocab_size;
  protocol::Updates updates;
  for (int first = 0; first < stage_.outputs.count; first += kRowsAtOnce) {
    const int rows = std::min(kRowsAtOnce, stage_.outputs.count - first);
    model_->logits(stage_, first, logits_.reshape(device_, rows, shape_.vocab_size));
    host_logits_.resize(rows * vocab_size);
    device_.download(logits_, host_logits_);
    for (int row = 0; row < rows; ++row) {
      const RequestId id = owner_of_output_[first + row];
      if (updates.requests.empty() || updates.requests.back().first != id) updates.requests.push_back({id, {}});
      requests_.at(id).consume(std::span(host_logits_).subspan(row * vocab_size, vocab_size), updates.requests.back().second);
    }
  }

  for (const auto& [id, update] : updates.requests) {
    if (update.finish != FinishReason::none) {
      forget(id);
    } else if (!update.tokens.empty()) {
      scheduler_.extend(id);
    }
  }
  if (!updates.requests.empty()) front_end_.send(std::move(updates));
}

}  // namespace cleave
