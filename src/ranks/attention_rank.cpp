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
    throw Error(
        "a KV cache of {} holds {} tokens, and {} need {}; raise --kv-cache-memory or lower --max-model-len",
        format_byte_size(settings.kv_cache_bytes), affordable * kPageTokens, needed * kPageTokens,
        format_byte_size(needed * page_bytes));
  }
  const int wanted = settings.max_model_len > 0 ? settings.max_model_len : shape.max_positions;
  const std::int64_t usable = std::int64_t{settings.batch.sequences} * ceil_div(wanted, kPageTokens);
  const std::int64_t pages = std::min({affordable, usable, std::int64_t{1} << 24});
  return {static_cast<int>(pages), page_bytes,
          static_cast<int>(std::min<std::int64_t>(wanted, pages * kPageTokens))};
}

}  // namespace

AttentionRank::AttentionRank(const Architecture& architecture, const WeightLoader& loader,
                             const Settings& settings, FrontEnd& front_end, Channels channels)
    : device_(loader.device),
      front_end_(front_end),
      settings_(settings),
      shape_(architecture.shape()),
      cache_size_(size_cache(device_, shape_, settings)),
      cache_(device_, shape_.kv_shape(settings.numerics.dtype), static_cast<int>(shape_.layers.size()),
             cache_size_.pages),
      scheduler_(settings.batch, cache_size_.pages),
      model_(architecture.load_model(loader)),
      placement_(shape_.layers, settings.ffn_ranks),
      local_experts_(placement_, placement_.attention_holder(),
                     std::bind_front(&Architecture::load_expert, &architecture, loader)),
      experts_(device_, placement_, local_experts_, settings.wire_format(shape_.hidden_size),
               std::move(channels)) {}

bool AttentionRank::step() {
  if (!pipeline_) {
    take_commands();  // only between steps, so that no cancellation frees a page in use
    const std::vector<Scheduler::Slice> slices = schedule();
    if (slices.empty()) return false;
    pipeline_.emplace(*model_, placement_.layers(), cache_, experts_, fill_stages(slices));
  }
  const bool advanced = pipeline_->advance();
  if (pipeline_->is_done()) finish_step();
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

std::vector<Scheduler::Slice> AttentionRank::schedule() {
  const std::uint64_t preemptions_before = scheduler_.preemptions();
  std::vector<Scheduler::Slice> slices = scheduler_.schedule();
  // Each time that the count doubles, so that a long shortage does not fill the log.
  if (std::bit_width(scheduler_.preemptions()) > std::bit_width(preemptions_before)) {
    log::warning("the KV cache is full, and preempts requests ({} so far); --kv-cache-memory makes it larger",
                 scheduler_.preemptions());
  }
  return slices;
}

std::span<Stage> AttentionRank::fill_stages(std::span<const Scheduler::Slice> step) {
  int tokens = 0;
  for (const Scheduler::Slice& slice : step) tokens += slice.tokens;
  const StepCosts costs{shape_.layers, shape_.attention_parameters, settings_.ffn_cores_per_core};
  const int wanted = settings_.stages > 0 ? settings_.stages : choose_stage_count(tokens, costs);
  const auto parts = split_step(step, wanted, settings_.stage_split);

  stages_.resize(std::max(stages_.size(), parts.size()));
  for (std::size_t index = 0; index < parts.size(); ++index) {
    for (const auto& [id, first_position, count, pages] : parts[index]) {
      const RequestState& request = requests_.at(id);
      const int outputs = std::clamp(first_position + count - request.next_position(), 0, count);
      stages_[index].append(request.tokens().subspan(first_position, count), first_position, pages, outputs);
      owner_of_output_.insert(owner_of_output_.end(), outputs, id);
    }
  }
  return std::span(stages_).first(parts.size());
}

void AttentionRank::sample(Stage& stage, std::span<const RequestId> owners, protocol::Updates& updates) {
  constexpr int kRowsAtOnce = 48;  // all logits of a scored prompt could take gigabytes
  const std::size_t vocab_size = shape_.vocab_size;
  for (int first = 0; first < stage.outputs.count; first += kRowsAtOnce) {
    const int rows = std::min(kRowsAtOnce, stage.outputs.count - first);
    model_->logits(stage, first, logits_.reshape(device_, rows, shape_.vocab_size));
    host_logits_.resize(rows * vocab_size);
    device_.download(logits_, host_logits_);
    for (int row = 0; row < rows; ++row) {
      const RequestId id = owners[first + row];
      if (updates.requests.empty() || updates.requests.back().first != id)
        updates.requests.push_back({id, {}});
      requests_.at(id).consume(std::span(host_logits_).subspan(row * vocab_size, vocab_size),
                               updates.requests.back().second);
    }
  }
}

void AttentionRank::finish_step() {
  pipeline_.reset();
  protocol::Updates updates;
  std::span<const RequestId> owners = owner_of_output_;
  for (Stage& stage : stages_) {
    sample(stage, owners, updates);
    owners = owners.subspan(stage.outputs.count);
    stage.clear();
  }
  owner_of_output_.clear();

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
