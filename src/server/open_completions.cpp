#include "server/open_completions.hpp"

#include <algorithm>
#include <utility>

#include "base/byte_size.hpp"

namespace cleave::server {
namespace {

constexpr std::int64_t kMaxBytes = std::int64_t{1} << 30;

/// The engine keeps a copy of these for every choice, so `n` can make much of a small request.
std::int64_t bytes_of(const CompletionRequest& request) {
  const std::size_t shared = request.grammar.size() + std::span(request.text.stop_tokens).size_bytes() +
                             std::span(request.sampling.logit_bias).size_bytes();
  std::int64_t bytes = 0;
  for (const Prompt& prompt : request.prompts) bytes += std::span(prompt.tokens).size_bytes() + shared;
  return bytes * request.choices_per_prompt;
}

}  // namespace

void OpenCompletions::add(const std::shared_ptr<Completion>& completion, const CompletionRequest& request) {
  Entry entry{completion, request.choice_count(), bytes_of(request)};
  if (entry.bytes > kMaxBytes) {
    throw invalid_parameter(
        "n", fmt::format("copies of the prompts take more than {}", format_byte_size(kMaxBytes)));
  }
  const std::lock_guard lock(mutex_);
  if (choices_ + entry.choices > limits_.open_choices) throw queue_is_full();
  if (bytes_ + entry.bytes > kMaxBytes) {
    throw ApiError(503, "the server holds too many long prompts; try again shortly", {}, "queue_full");
  }
  choices_ += entry.choices;
  bytes_ += entry.bytes;
  entries_.emplace(completion.get(), std::move(entry));
}

std::shared_ptr<Completion> OpenCompletions::set_reply_bytes(const Completion* completion,
                                                             std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(completion);
  if (entry == entries_.end()) return nullptr;
  reply_bytes_ += bytes - std::exchange(entry->second.reply_bytes, bytes);
  if (reply_bytes_ <= limits_.all_reply_bytes) return nullptr;
  const auto largest =
      std::ranges::max_element(entries_, {}, [](const auto& each) { return each.second.reply_bytes; });
  std::shared_ptr<Completion> evicted = largest->second.completion.lock();
  forget(largest->first);
  return evicted;
}

void OpenCompletions::remove(const Completion* completion) {
  const std::lock_guard lock(mutex_);
  forget(completion);
}

void OpenCompletions::forget(const Completion* completion) {
  if (const auto node = entries_.extract(completion)) {
    choices_ -= node.mapped().choices;
    bytes_ -= node.mapped().bytes;
    reply_bytes_ -= node.mapped().reply_bytes;
  }
}

std::vector<std::shared_ptr<Completion>> OpenCompletions::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Completion>> completions;
  for (const auto& [address, entry] : entries_) {
    if (auto completion = entry.completion.lock()) completions.push_back(std::move(completion));
  }
  return completions;
}

bool OpenCompletions::is_full() const {
  const std::lock_guard lock(mutex_);
  return choices_ >= limits_.open_choices;
}

ApiError OpenCompletions::queue_is_full() const {
  return {503,
          fmt::format("the server's queue of {} is full; try again shortly, or raise --max-num-queued-reqs",
                      limits_.open_choices),
          {},
          "queue_full"};
}

}  // namespace cleave::server
