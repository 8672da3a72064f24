#include "server/core/completion_request.hpp"

#include <algorithm>
#include <utility>

#include "base/byte_size.hpp"
#include "base/sha256.hpp"

namespace cleave::core {
namespace {

constexpr int kMaxChoices = 4096;

void check_length(const Prompt& prompt, const CompletionRequest& request) {
  const FieldNames& names = request.names;
  const std::int64_t length = std::ssize(prompt.tokens);
  if (length == 0) throw invalid_parameter(names.prompt, "is empty, but needs at least one token");

  const int context = request.engine_limits.max_model_len;
  const std::int64_t room = context - length;
  const int max_counted = request.max_counted_tokens();
  const std::string count =
      length > max_counted ? fmt::format("over {}", max_counted) : std::to_string(length);
  if (room < std::min(1, request.max_tokens)) {
    ApiError error(
        400,
        fmt::format("this model's maximum context length is {} tokens, but the prompt has {}, which "
                    "leaves no room for a reply; shorten it, or raise --max-model-len",
                    context, count),
        Fault::context_exceeded, names.prompt);
    error.overflow = {.prompt_tokens = length, .max_prompt_tokens = context - 1};
    throw error;
  }
  if (const int longest = request.max_tokens_after(prompt); request.text.min_tokens > longest) {
    throw invalid_parameter("min_tokens",
                            fmt::format("is above the {} tokens that the reply may have", longest));
  }
}

}  // namespace

void CompletionRequest::check_choice_count(std::int64_t prompt_count) const {
  const std::int64_t choices = prompt_count * choices_per_prompt;
  if (choices > kMaxChoices) {
    throw invalid_parameter(names.prompt, fmt::format("and '{}' ask for more than {} choices",
                                                      names.choices_per_prompt, kMaxChoices));
  }
  if (choices > limits.open_choices) {
    throw invalid_parameter(names.choices_per_prompt,
                            fmt::format("and the prompts make {} choices, but --max-num-queued-reqs is {}",
                                        choices, limits.open_choices));
  }
}

void CompletionRequest::set_max_tokens(int asked) {
  max_tokens = std::min(asked, model->max_reply_tokens.value_or(kNoLimit));
  has_own_max_tokens = true;
}

int CompletionRequest::max_counted_tokens() const {
  return 2 * std::min(engine_limits.max_model_len, kNoLimit / 2);
}

void CompletionRequest::add_prompt(Prompt prompt) {
  check_length(prompt, *this);
  check_within_vocabulary(prompt, engine_limits.vocab_size);
  prompts.push_back(std::move(prompt));
}

void CompletionRequest::constrain_reply(const ToolChoice& tools, const std::optional<AnswerFormat>& answer) {
  const reply::ToolCallFormat* calls = model->template_capabilities.calls;
  text.reply_format = {.reasoning = prompts.front().reasoning,
                       .calls = tools.callable.empty() ? nullptr : calls,
                       .ends_with_first_call = !tools.allows_several || calls->is_whole_reply,
                       .calls_exclude_content = answer.has_value(),
                       .tools = known_tools(*model, tools, must_be_quick),
                       .line_breaks = model->template_capabilities.line_breaks};
  // The line breaks before a call must not end the reply as a stop string.
  if (std::ranges::any_of(text.stop_strings, [](const std::string& stop) { return stop.ends_with('\n'); }))
    text.reply_format.line_breaks.dropped_before_calls = std::string::npos;
  grammar = reply_grammar(*model, text.reply_format, tools, answer, must_be_quick);
}

void CompletionRequest::add_chat(const ChatRequest& asked) {
  add_prompt(asked.prompt(*model, names.prompt, max_counted_tokens()));
  constrain_reply(asked.tools, asked.answer);
}

int CompletionRequest::max_tokens_after(const Prompt& prompt) const {
  return std::min(max_tokens, engine_limits.max_model_len - static_cast<int>(prompt.tokens.size()));
}

GenerationRequest CompletionRequest::generation_for(int choice) const {
  const Prompt& prompt = prompts[choice / choices_per_prompt];
  const int place = choice % choices_per_prompt;
  GenerationRequest generation{.prompt = prompt.tokens,
                               .max_tokens = max_tokens_after(prompt),
                               .min_tokens = text.min_tokens,
                               .stop_tokens = text.stop_tokens,
                               .sampling = sampling,
                               .logprobs = logprobs,
                               .score_prompt = scores_prompt && place == 0,  // its siblings share the scores
                               .grammar = grammar,
                               .cache_namespace = cache_namespace,
                               .preamble_tokens = prompt.preamble_tokens};
  if (prediction) generation.prediction = *prediction;
  generation.sampling.top_k = std::min(sampling.top_k, engine_limits.vocab_size);
  // Counted within the prompt, so that a prompt's choices are the same in a batch as alone.
  generation.sampling.seed = seed ? *seed + place : default_seed + choice;
  return generation;
}

ApiError CompletionRequest::reply_too_large() const {
  const std::string size = format_byte_size(limits.reply_bytes);
  return {400, fmt::format("the reply would be larger than {}; {}", size, names.smaller_reply_advice),
          Fault::reply_too_large, names.stream};
}

std::string cache_namespace_of(std::string_view client, std::string_view salt, std::string_view user) {
  if (client.empty() && salt.empty() && user.empty()) return {};
  // Digests have a fixed size, so no argument can run into the next.
  return sha256(sha256(client) + sha256(salt) + sha256(user));
}

}  // namespace cleave::core
