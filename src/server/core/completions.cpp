#include "server/core/completions.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "base/byte_size.hpp"
#include "server/core/completion.hpp"

namespace cleave::core {
namespace {

constexpr std::int64_t kMaxPromptBytes = std::int64_t{1} << 30;

/// The engine keeps a copy of these for every choice, so a small request for many choices can take much.
std::int64_t prompt_bytes_of(const CompletionRequest& request) {
  const std::size_t shared = request.grammar.size() + std::span(request.text.stop_tokens).size_bytes() +
                             std::span(request.sampling.logit_bias).size_bytes() +
                             (request.prediction ? std::span(*request.prediction).size_bytes() : 0);
  std::int64_t bytes = 0;
  for (const Prompt& prompt : request.prompts) bytes += std::span(prompt.tokens).size_bytes() + shared;
  return bytes * request.choices_per_prompt;
}

}  // namespace

Completions::Completions(monitor::Monitor& monitor, const CompletionLimits& limits)
    : monitor_(monitor), limits_(limits) {}

bool Completions::is_full() const {
  const std::lock_guard lock(mutex_);
  return total_.choices >= limits_.open_choices;
}

ApiError Completions::queue_is_full() const {
  return {503,
          fmt::format("the server's queue of {} is full; try again shortly, or raise --max-num-queued-reqs",
                      limits_.open_choices),
          Fault::overloaded};
}

void Completions::start(const Call& call, const std::shared_ptr<const CompletionRequest>& request,
                        std::unique_ptr<ReplyWriter> writer) {
  const auto completion = std::make_shared<Completion>(*this, call, request, std::move(writer));
  const Share share{request->choice_count(), prompt_bytes_of(*request)};
  if (share.prompt_bytes > kMaxPromptBytes) {
    throw invalid_parameter(request->names.choices_per_prompt,
                            "copies of the prompts take more than " + format_byte_size(kMaxPromptBytes));
  }
  admit(completion, share);
  completion->start(share.prompt_bytes);
}

void Completions::stop(const ApiError& error) {
  std::unique_lock lock(mutex_);
  for (const auto& [completion, share] : open_) completion->interrupt(error);
  lock.unlock();
  writers_.join();
}

void Completions::admit(const std::shared_ptr<Completion>& completion, const Share& share) {
  const std::lock_guard lock(mutex_);
  if (total_.choices + share.choices > limits_.open_choices) throw queue_is_full();
  if (total_.prompt_bytes + share.prompt_bytes > kMaxPromptBytes) {
    throw ApiError(503, "the server holds too many long prompts; try again shortly", Fault::overloaded);
  }
  total_.choices += share.choices;
  total_.prompt_bytes += share.prompt_bytes;
  open_.emplace(completion, share);
}

void Completions::set_reply_bytes(const std::shared_ptr<Completion>& completion, std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto entry = open_.find(completion);
  if (entry == open_.end()) return;
  total_.reply_bytes += bytes - std::exchange(entry->second.reply_bytes, bytes);
  if (total_.reply_bytes <= limits_.all_reply_bytes) return;
  const auto largest =
      std::ranges::max_element(open_, {}, [](const auto& each) { return each.second.reply_bytes; })->first;
  remove_locked(largest);
  largest->interrupt({503, "the server holds too many large replies; stream this one, or try again shortly",
                      Fault::overloaded});
}

void Completions::remove(const std::shared_ptr<Completion>& completion) {
  const std::lock_guard lock(mutex_);
  remove_locked(completion);
}

void Completions::remove_locked(const std::shared_ptr<Completion>& completion) {
  if (const auto node = open_.extract(completion)) {
    total_.choices -= node.mapped().choices;
    total_.prompt_bytes -= node.mapped().prompt_bytes;
    total_.reply_bytes -= node.mapped().reply_bytes;
  }
}

}  // namespace cleave::core
