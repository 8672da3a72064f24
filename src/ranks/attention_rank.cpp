#include "ranks/attention_rank.hpp"

#include <algorithm>
#include <bit>
#include <functional>

#include "base/log.hpp"
#include "ranks/cache_size.hpp"

namespace cleave {

AttentionRank::AttentionRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
                             const Settings& settings, FrontEnd& front_end, Channels channels)
    : device_(device),
      front_end_(front_end),
      settings_(settings),
      shape_(architecture.shape()),
      cache_size_(size_cache(device, shape_, settings)),
      context_{device, {device, shape_.cache, settings.numerics.dtype, cache_size_.pages, cache_size_.tails}},
      scheduler_(settings.batch,
                 {cache_size_.pages, shape_.cache.page_tokens, cache_size_.tails, settings.prefix_caching}),
      model_(architecture.load_model({checkpoint, device, settings.numerics})),
      placement_(settings.placement(shape_.layers)),
      local_experts_(placement_, placement_.attention_holder(),
                     std::bind_front(&Architecture::load_expert, &architecture,
                                     WeightLoader{checkpoint, device, settings.numerics})),
      experts_(device_, placement_, local_experts_, settings.wire_format(shape_.hidden_size),
               std::move(channels)) {}

bool AttentionRank::step() {
  if (!pipeline_) {
    take_commands();  // only between steps, so that no cancellation frees a page in use
    const std::vector<Scheduler::Slice> slices = schedule();
    if (slices.empty()) return false;
    pipeline_.emplace(*model_, placement_.layers(), context_, experts_, fill_stages(slices));
  }
  const bool advanced = pipeline_->advance();
  if (pipeline_->is_done()) finish_step();
  return advanced;
}

void AttentionRank::take_commands() {
  while (std::optional<protocol::Command> command = front_end_.receive()) {
    if (auto* submit = std::get_if<protocol::Submit>(&*command)) {
      const RequestState& request =
          requests_.try_emplace(submit->id, std::move(submit->request), cache_size_.max_model_len)
              .first->second;
      scheduler_.add(submit->id, request.tokens(), request.next_position());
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
  for (const Scheduler::Slice& slice : slices) {
    requests_.at(slice.id).note_start(slice.first_position);
    const Lease& lease = *slice.lease;
    if (lease.resumes_from && lease.tail) context_.cache.copy_tail(device_, *lease.resumes_from, *lease.tail);
  }
  return slices;
}

std::span<Stage> AttentionRank::fill_stages(std::span<const Scheduler::Slice> step) {
  int tokens = 0;
  for (const Scheduler::Slice& slice : step) tokens += slice.tokens;
  const StepCosts costs{shape_.layers, shape_.attention_parameters, settings_.ffn_cores_per_core,
                        settings_.shared_experts_on_ffn};
  const int wanted = settings_.stages > 0 ? settings_.stages : choose_stage_count(tokens, costs);
  const auto parts = split_step(step, wanted, settings_.stage_split);

  stages_.resize(std::max(stages_.size(), parts.size()));
  for (std::size_t index = 0; index < parts.size(); ++index) {
    for (const auto& [id, first_position, count, lease] : parts[index]) {
      const RequestState& request = requests_.at(id);
      const int outputs = std::clamp(first_position + count - request.next_position(), 0, count);
      stages_[index].append(request.tokens().subspan(first_position, count), first_position, *lease, outputs);
      owner_of_output_.insert(owner_of_output_.end(), outputs, id);
    }
  }
  return std::span(stages_).first(parts.size());
}

void AttentionRank::sample(Stage& stage, std::span<const RequestId> owners, protocol::Updates& updates) {
  constexpr int kRowsAtOnce = 48;  // all logits of a scored prompt could take gigabytes
  const std::size_t vocab_size = shape_.vocab_size;
  for (int first = 0; first < stage.rows(); first += kRowsAtOnce) {
    const int rows = std::min(kRowsAtOnce, stage.rows() - first);
    model_->logits(context_, stage, first, logits_.reshape(device_, rows, shape_.vocab_size));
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
    owners = owners.subspan(stage.rows());
    stage.clear();
  }
  owner_of_output_.clear();

  for (const auto& [id, update] : updates.requests) {
    if (update.finish != FinishReason::none) {
      forget(id);
    } else if (!update.tokens.empty()) {
      scheduler_.extend(id, update.tokens.back().id);
    }
  }
  if (!updates.requests.empty()) front_end_.send(std::move(updates));
}

}  // namespace cleave
