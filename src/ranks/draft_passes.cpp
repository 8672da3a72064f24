#include "ranks/draft_passes.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "sampling/logit_row.hpp"

namespace cleave::ranks {
namespace {

using protocol::StepPlan;

/// MTP's next pass: each output of the last, with the token that was drafted from it.
StepPlan draft_next_token(StepPlan plan, const DraftJobs& jobs) {
  plan.pass = Pass::draft;
  for (StepPlan::Chunk& chunk : plan.ubatches | std::views::join) {
    const DraftJob& job = jobs.at(chunk.sequence);
    chunk.first_position += static_cast<int>(chunk.tokens.size());
    chunk.outputs = chunk.outputs > 0 && job.wants_more() ? 1 : 0;
    chunk.tokens.assign(chunk.outputs, job.last_token());
  }
  return plan;
}

}  // namespace

int DraftPasses::first_read_position(const scheduler::Scheduler::ScheduledTokens& slice) const {
  if (drafter_.window == 0) return 0;
  const std::vector<cache::StateSnapshot>& snapshots = slice.blocks->snapshots;
  return (snapshots.empty() ? slice.blocks->computed : snapshots.front().position) - drafter_.window;
}

std::optional<protocol::Turn> DraftPasses::next(StepKind kind, DraftJobs& jobs) {
  const StepPlan& last = runner_.plan(kind);
  if (last.pass == Pass::target) return begin_pass(kind, catch_up(last, jobs), jobs);
  for (std::deque<Group>& groups = unpicked_[kind]; !groups.empty(); groups.pop_front()) {
    Group& group = groups.front();
    if (!std::exchange(group.is_asked_for, true))
      return protocol::Turn{.kind = kind, .logits = group.outputs};
    const Tensor logits = runner_.logits(kind);
    const auto count = static_cast<int>(group.jobs.size());
    for (int row = 0; row < logits.rows; row += count)
      pick_next_tokens(logits.slice_rows(row, count), group.jobs);
  }
  if (std::ranges::none_of(jobs | std::views::values, &DraftJob::wants_more)) return std::nullopt;
  return begin_pass(kind, drafts_in_blocks() ? draft_block(jobs) : draft_next_token(last, jobs), jobs);
}

/// Each of the target's outputs that was accepted, with the token after it.
StepPlan DraftPasses::catch_up(StepPlan plan, const DraftJobs& jobs) const {
  plan.pass = Pass::catch_up;
  plan.continues = true;
  for (StepPlan::Chunk& chunk : plan.ubatches | std::views::join) {
    const DraftJob& job = jobs.at(chunk.sequence);
    const int last_position = static_cast<int>(job.tokens.size()) - 1;
    const int end = chunk.first_position + static_cast<int>(chunk.tokens.size());
    const int first = std::min(end - chunk.outputs, last_position);
    const std::span next_tokens = job.tokens.subspan(first + 1, std::min(end, last_position) - first);
    const bool drafts =
        !drafts_in_blocks() && job.wants_more() && first < last_position && end >= last_position;
    chunk = {{next_tokens.begin(), next_tokens.end()}, first, drafts ? 1 : 0, *job.blocks, chunk.sequence};
  }
  return plan;
}

/// DSpark's pass: for each sequence, its last token and then noise. Attention must not cut such a block.
StepPlan DraftPasses::draft_block(DraftJobs& jobs) const {
  StepPlan plan{.ubatches = {{}}, .pass = Pass::draft};
  const int block = drafter_.block_tokens;
  for (int rows = 0; auto& [id, job] : jobs) {
    if (rows + block > kCpuBlockRows) job.wanted = 0;
    if (!job.wants_more()) continue;
    std::vector<TokenId> tokens(block, drafter_.noise_token);
    tokens.front() = job.tokens.back();
    plan.ubatches.front().push_back(
        {tokens, static_cast<int>(job.tokens.size()) - 1, block, *job.blocks, id});
    rows += block;
  }
  return plan;
}

protocol::Turn DraftPasses::begin_pass(StepKind kind, StepPlan plan, DraftJobs& jobs) {
  for (int ubatch = 0; ubatch < std::ssize(plan.ubatches); ++ubatch) {
    std::vector<DraftJob*> drafting;
    int depth = 1;
    for (const StepPlan::Chunk& chunk : plan.ubatches[ubatch]) {
      if (chunk.outputs == 0) continue;
      drafting.push_back(&jobs.at(chunk.sequence));
      depth = std::max(depth, std::min(drafting.back()->wanted, chunk.outputs));
    }
    const auto count = static_cast<int>(drafting.size());
    for (int first = 0, group = 0; first < count; first += group) {
      group = std::min(StepRunner::kLogitRows / depth, count - first);
      std::vector<int> outputs(static_cast<std::size_t>(depth) * group);
      for (int row = 0; row < depth * group; ++row)
        outputs[row] = (first + row % group) * tokens_per_pass() + row / group;
      unpicked_[kind].push_back({{&drafting[first], &drafting[first] + group}, {ubatch, std::move(outputs)}});
    }
  }
  return {std::move(plan), kind};
}

void DraftPasses::pick_next_tokens(Tensor logits, std::span<DraftJob* const> jobs) {
  std::vector<TokenId> previous(jobs.size());
  std::ranges::transform(jobs, previous.begin(), &DraftJob::last_token);
  runner_.condition_drafts_on(previous, logits);
  const std::size_t vocab_size = logits.cols;
  host_logits_.resize(logits.rows * vocab_size);
  device_.download(logits, host_logits_);
  device_.for_each("sampling", logits.rows, [&](int row) {
    DraftJob& job = *jobs[row];
    const auto values = std::span(host_logits_).subspan(row * vocab_size, vocab_size);
    if (!sampling::are_finite(values)) job.wanted = 0;  // a drafter's overflow only ends its draft
    if (job.wants_more()) job.drafted.push_back(job.pick(values, job.drafted));
  });
}

}  // namespace cleave::ranks
