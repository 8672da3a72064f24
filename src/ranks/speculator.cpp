#include "ranks/speculator.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/arithmetic.hpp"

namespace cleave::ranks {

Speculator::Speculator(const protocol::Settings& settings, Device& device, StepRunner& runner,
                       scheduler::Scheduler& scheduler, Requests& requests)
    : max_rows_(settings.batch.tokens_in(StepKind::decode)),
      options_(settings.speculation),
      scheduler_(scheduler),
      requests_(requests),
      planner_(options_, 1, runner.shape().costs.max_drafting_sequences()) {
  const std::optional<models::DrafterSpec>& drafter = runner.shape().drafter;
  if (!drafter) return;
  model_kind_ = drafter->kind;
  planner_ = {options_, passes_.emplace(device, runner, *drafter).tokens_per_pass(),
              runner.shape().costs.max_drafting_sequences()};
}

void Speculator::add(RequestId id, int prompt_tokens, std::vector<TokenId> prediction) {
  drafters_.emplace(
      id, speculation::RequestDrafters(options_, model_kind_, prompt_tokens, std::move(prediction)));
}

int Speculator::draft_room(RequestId id) const {
  return options_.makes_drafts ? std::min(options_.max_tokens(), requests_.at(id).draft_room()) : 0;
}

speculation::Draft Speculator::best_draft(RequestId id) {
  const int room = draft_room(id);
  return room > 0 ? drafters_.at(id).best(requests_.at(id).tokens(), room) : speculation::Draft{};
}

void Speculator::add_drafts(std::span<Slice> slices) {
  std::vector<speculation::Draft> drafts;
  std::vector<speculation::Offer> offers;
  plain_rows_ = 0;
  for (const Slice& slice : slices) {
    const bool decodes = slice.first_position + 1 == std::ssize(requests_.at(slice.id).tokens());
    offers.push_back({drafts.emplace_back(decodes ? best_draft(slice.id) : speculation::Draft{}).chances});
    plain_rows_ += slice.tokens;
  }
  const std::vector<int> lengths = planner_.choose(offers, plain_rows_, max_rows_ - plain_rows_);
  rows_ = plain_rows_;
  for (std::size_t index = 0; index < slices.size(); ++index) {
    if (lengths[index] == 0) continue;
    Slice& slice = slices[index];
    scheduler_.add_drafts(slice, lengths[index]);
    drafts[index].tokens.resize(slice.tokens - 1);
    requests_.at(slice.id).verify(drafts[index].drafter, std::move(drafts[index].tokens));
    rows_ += slice.tokens - 1;
  }
}

int Speculator::first_read_position(const Slice& slice) const {
  return passes_ ? passes_->first_read_position(slice) : slice.blocks->computed;
}

void Speculator::settle(StepKind kind, std::span<const Slice> slices) {
  DraftJobs& jobs = jobs_[kind];
  for (const Slice& slice : slices) {
    const RequestState& request = requests_.at(slice.id);
    const cache::SequenceBlocks& blocks = *slice.blocks;
    if (request.has_draft()) scheduler_.drop_rejected_drafts(slice.id);
    if (blocks.state_slot && blocks.computed < slice.first_position + slice.tokens)
      rollbacks_.push_back({*blocks.state_slot, blocks.computed});
    if (passes_) {
      jobs[slice.id] = {.tokens = request.tokens(),
                        .blocks = &blocks,
                        .pick = std::bind_front(&RequestState::guess, &request)};
    }
  }
  if (kind == StepKind::decode && passes_) plan_model_drafts(jobs, *passes_);
}

/// It takes the next step to have the same sequences.
void Speculator::plan_model_drafts(DraftJobs& jobs, const DraftPasses& passes) {
  const int tokens_per_pass = passes.tokens_per_pass();
  std::vector<speculation::Offer> offers;
  for (const auto& [id, job] : jobs) {
    speculation::Offer& offer = offers.emplace_back();
    if (job.blocks->computed + 1 != std::ssize(job.tokens)) continue;  // still in its prompt
    const speculation::Draft looked_up = best_draft(id);
    const speculation::RequestDrafters& drafters = drafters_.at(id);
    offer = {drafters.model()->forecast(std::min(draft_room(id), passes.max_tokens())), /*is_forecast=*/true};
    if (!drafters.prefers(offer.chances, looked_up)) offer = {looked_up.chances};
  }
  const auto rows = static_cast<int>(jobs.size());
  const std::vector<int> lengths = planner_.choose(offers, rows, max_rows_ - rows);
  depth_ = 0;
  for (std::size_t index = 0; auto& [id, job] : jobs) {
    if (offers[index].is_forecast && lengths[index] > 0) {
      const int reserved = scheduler_.reserve_ahead(id, round_up(lengths[index], tokens_per_pass));
      job.wanted = std::min(lengths[index], reserved - reserved % tokens_per_pass);
    }
    depth_ = std::max(depth_, job.wanted);
    ++index;
  }
}

std::optional<protocol::Turn> Speculator::next_turn(StepKind kind) {
  if (!passes_) return std::nullopt;
  if (std::optional<protocol::Turn> turn = passes_->next(kind, jobs_[kind])) return turn;
  for (auto& [id, job] : std::exchange(jobs_[kind], {})) {
    if (!job.drafted.empty()) drafters_.at(id).model()->hold(std::move(job.drafted));
  }
  return std::nullopt;
}

void Speculator::record_times(double seconds, double drafting_seconds) {
  planner_.record(plain_rows_, rows_, seconds, depth_, drafting_seconds);
}

}  // namespace cleave::ranks
