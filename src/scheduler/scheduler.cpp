#include "scheduler/scheduler.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace cleave::scheduler {
namespace {

// A prompt's priority is the tokens that had run when it came, plus this many times its uncached tokens. On a
// trace of real conversations, a larger factor lowers the median wait at a growing cost to the slowest.
constexpr std::int64_t kPatiencePerToken = 8;
// A short prefill reads the experts once more, which is worth it only to pass this many times its tokens.
constexpr int kTokensPassedPerToken = 4;
// With so many prompt tokens for each of its own, a decode step is slowed no more than by sharing its time.
constexpr int kPromptTokensPerDecode = 3;

}  // namespace

int BatchLimits::tokens_in(StepKind kind) const {
  if (kind == StepKind::prefill) return tokens;
  const int few = ceil_div(tokens, kTokensPassedPerToken);
  return kind == StepKind::decode ? std::clamp(sequences, few, tokens) : few;
}

std::list<Scheduler::Sequence>::iterator Scheduler::find(SequenceId id) {
  const auto found = std::ranges::find(sequences_, id, &Sequence::id);
  expect(found != sequences_.end(), "a known sequence");
  return found;
}

void Scheduler::add(SequenceId id, cache::Prefix prompt, int reusable, int preamble_tokens) {
  line_up(sequences_.insert(sequences_.end(), {id,
                                               std::string(prompt.cache_namespace),
                                               {prompt.tokens.begin(), prompt.tokens.end()},
                                               {preamble_tokens, static_cast<int>(prompt.tokens.size())},
                                               reusable,
                                               tokens_run_}));
}

void Scheduler::line_up(std::list<Sequence>::iterator sequence) {
  sequence->cached_tokens =
      std::max(cache_.tokens_found(sequence->prefix().first(sequence->reusable)), sequence->restorable);
  sequence->priority = sequence->arrival + kPatiencePerToken * sequence->tokens_left();
  const auto ahead = std::find_if(sequences_.rbegin(), sequences_.rend(), [&](const Sequence& other) {
    return std::pair(other.priority, other.id) < std::pair(sequence->priority, sequence->id);
  });
  sequences_.splice(ahead.base(), sequences_, sequence);
  is_exhausted_ = {};
}

void Scheduler::set_restorable(SequenceId id, int tokens) {
  const auto sequence = find(id);
  if (std::exchange(sequence->restorable, tokens) != tokens && sequence->is_waiting()) line_up(sequence);
}

bool Scheduler::needs_restore(const Sequence& sequence) const {
  return sequence.restorable > 0 &&
         sequence.restorable > cache_.tokens_found(sequence.prefix().first(sequence.reusable));
}

bool Scheduler::open(Sequence& sequence, bool restores) {
  if (!cache_.open(sequence.blocks, sequence.prefix(), sequence.reusable, sequence.marks,
                   restores ? sequence.restorable : 0))
    return false;
  sequence.is_restoring = restores;
  if (restores) restore_ = {sequence.id, ++restores_};
  return true;
}

void Scheduler::close(Sequence& sequence) {
  cache_.close(sequence.blocks);
  if (std::exchange(sequence.is_restoring, false)) restore_.reset();
}

void Scheduler::end_restore(SequenceId id, int pages, bool with_state) {
  const auto sequence = find(id);
  expect(sequence->is_restoring, "a sequence that is being restored");
  cache_.publish_restored(sequence->blocks, sequence->prefix(), pages, with_state);
  close(*sequence);
  line_up(sequence);
}

int Scheduler::running() const {
  return static_cast<int>(std::ranges::count(sequences_, false, &Sequence::is_waiting));
}

int Scheduler::decoding() const {
  return static_cast<int>(std::ranges::count_if(sequences_, &Sequence::is_decoding));
}

void Scheduler::extend(SequenceId id, TokenId token) {
  find(id)->tokens.push_back(token);
  is_exhausted_ = {};
}

void Scheduler::set_paused(SequenceId id, bool is_paused) {
  find(id)->is_paused = is_paused;
  is_exhausted_ = {};
}

void Scheduler::remove(SequenceId id) {
  const auto sequence = find(id);
  expect(!sequence->step, "a sequence that is not in flight");
  close(*sequence);
  sequences_.erase(sequence);
  is_exhausted_ = {};
}

Scheduler::PromptFilter Scheduler::prompts_for(StepKind kind, int decoding) const {
  // A few prompt tokens join the decode step, and share its reads of the weights.
  const int room =
      std::min(kPromptTokensPerDecode * decoding, limits_.tokens_in(StepKind::decode) - decoding);
  int tokens = 0;
  const bool join_decode =
      tokens_in_flight_[StepKind::prefill] + tokens_in_flight_[StepKind::short_prefill] == 0 &&
      std::ranges::all_of(sequences_, [&](const Sequence& sequence) {
        return !sequence.is_prefilling() || (tokens += sequence.tokens_left()) <= room;
      });
  if (join_decode != (kind == StepKind::decode)) return {};
  if (join_decode) return {room, room};
  return kind == StepKind::prefill ? PromptFilter{std::numeric_limits<int>::max(), limits_.tokens}
                                   : short_prompts();
}

/// They pass the prefill in flight. Between two prefills, a few of them run ahead of a prompt that would be
/// most of the next one. Any more are better batched with it.
Scheduler::PromptFilter Scheduler::short_prompts() const {
  const int budget = limits_.tokens_in(StepKind::short_prefill);
  if (const int passed = tokens_in_flight_[StepKind::prefill]; passed > 0)
    return {passed / kTokensPassedPerToken, budget};
  for (int ahead = 0; const Sequence& sequence : sequences_) {
    const int tokens = sequence.is_prefilling() ? std::min(sequence.tokens_left(), limits_.tokens) : 0;
    if (tokens > limits_.tokens / 2) return {tokens / kTokensPassedPerToken, budget};
    ahead += tokens;
    if (ahead > budget) break;
  }
  return {};
}

std::vector<Scheduler::ScheduledTokens> Scheduler::schedule(StepKind kind) {
  expect(tokens_in_flight_[kind] == 0, "one step of a kind at a time");
  if (std::exchange(is_exhausted_[kind], true)) return {};
  bool admits = grow_running();
  const int decodes = std::min(decoding(), limits_.tokens);
  const PromptFilter prompts = prompts_for(kind, decodes);
  int decode_budget = kind == StepKind::decode ? decodes : 0;
  int prefill_budget = prompts.budget;
  int free_sequences = prefill_budget > 0 ? limits_.sequences - running() : 0;

  std::vector<ScheduledTokens> step;
  for (Sequence& sequence : sequences_) {
    const bool is_decoding = sequence.is_decoding();
    const bool is_too_long = sequence.is_prefilling() && sequence.tokens_left() > prompts.max_tokens_left;
    // A short prompt passes only what stands behind it in line.
    if (kind == StepKind::short_prefill && (is_too_long || sequence.step == StepKind::prefill)) break;
    if (decode_budget + prefill_budget == 0) break;
    if (!is_decoding && (is_too_long || !sequence.is_prefilling())) continue;
    int& budget = is_decoding ? decode_budget : prefill_budget;
    if (sequence.is_waiting()) {
      admits = admits && budget > 0 && free_sequences > 0;
      const bool restores = admits && needs_restore(sequence);
      if (!admits || (restores && restore_)) continue;
      // Admission takes pages for the whole prompt, so that a prefill is not begun just to be preempted.
      admits = open(sequence, restores);
      --free_sequences;
      if (!admits || restores) continue;
    }
    const int tokens = std::min(sequence.tokens_left(), budget);
    if (tokens == 0 || !cache_.grow(sequence.blocks, sequence.length())) continue;
    step.push_back({sequence.id, sequence.blocks.computed, tokens, &sequence.blocks});
    cache_.advance(sequence.blocks, tokens);
    sequence.step = kind;
    budget -= tokens;
    tokens_in_flight_[kind] += tokens;
  }
  tokens_run_ += tokens_in_flight_[kind];
  if (!step.empty()) is_exhausted_ = {};
  return step;
}

int Scheduler::reserve_ahead(SequenceId id, int tokens) {
  Sequence& sequence = *find(id);
  cache_.grow(sequence.blocks, sequence.length() + tokens);
  return std::clamp(cache_.tokens_held(sequence.blocks) - sequence.length(), 0, tokens);
}

void Scheduler::add_drafts(ScheduledTokens& slice, int drafts) {
  drafts = reserve_ahead(slice.id, drafts);
  Sequence& sequence = *find(slice.id);
  cache_.advance(sequence.blocks, drafts);
  slice.tokens += drafts;
}

void Scheduler::drop_rejected_drafts(SequenceId id) {
  Sequence& sequence = *find(id);
  cache_.cut(sequence.blocks, sequence.length() - 1);
}

void Scheduler::finish(StepKind kind) {
  tokens_in_flight_[kind] = 0;
  is_exhausted_ = {};
  for (Sequence& sequence : sequences_) {
    if (sequence.step != kind) continue;
    sequence.step.reset();
    cache_.publish(sequence.blocks, sequence.prefix());
  }
}

bool Scheduler::grow_running() {
  const std::uint64_t preemptions_before = preemptions_;
  auto victim = sequences_.rbegin();
  for (Sequence& sequence : sequences_) {
    for (; !sequence.is_waiting() && !cache_.grow(sequence.blocks, sequence.length()); ++victim) {
      if (victim->is_waiting()) continue;
      if (victim->step) return false;  // its pages are in use until its step ends
      victim->reusable = std::max(victim->reusable, victim->blocks.computed);
      victim->cached_tokens = victim->restorable;
      close(*victim);
      ++preemptions_;
      is_exhausted_ = {};
    }
  }
  return preemptions_ == preemptions_before;
}

}  // namespace cleave::scheduler
