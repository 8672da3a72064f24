#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.hpp"
#include "server/core/api_error.hpp"
#include "server/core/choice_decoder.hpp"
#include "server/core/reply_grammar.hpp"

namespace cleave::core {

struct CompletionLimits {
  int open_choices = 16384;  // that run or wait
  // For replies that are held until they are complete: one, and all together.
  std::int64_t reply_bytes = std::int64_t{256} << 20;
  std::int64_t all_reply_bytes = std::int64_t{1} << 30;
  std::chrono::milliseconds stream_silence{5000};       // after which a stream shows that it is alive
  std::int64_t stored_bytes = std::int64_t{256} << 20;  // of the responses that clients may come back to
};

/// How a request's API spells the fields that the core's errors are about. All are literals.
struct FieldNames {
  std::string_view prompt;
  std::string_view choices_per_prompt;
  std::string_view stream;
  std::string_view smaller_reply_advice;
};

/// A request to generate, in no API's terms. An API's reader starts from Service::new_request, sets what the
/// client asked for, and calls the methods in their order here. The choices are numbered prompt by prompt.
struct CompletionRequest {
  // Set by the server.
  const ServedModel* model = nullptr;
  EngineLimits engine_limits;
  CompletionLimits limits;
  std::uint64_t default_seed = 0;
  bool must_be_quick = false;  // as in Call

  // Set by the reader, where the client's request differs from the defaults.
  FieldNames names;
  std::vector<Prompt> prompts;
  int choices_per_prompt = 1;
  int max_tokens = 0;               // or as many as fit in the context
  bool has_own_max_tokens = false;  // and not the model's default
  SamplingOptions sampling;
  std::optional<std::uint64_t> seed;
  std::optional<int> logprobs;
  bool echo = false;           // the reply repeats the prompt
  bool scores_prompt = false;  // needs `logprobs`
  TextOptions text;
  std::string grammar;
  std::string cache_namespace;
  std::optional<std::vector<TokenId>> prediction;  // of every choice
  bool stream = false;

  /// Refuses too many choices, before any prompt is tokenised.
  void check_choice_count(std::int64_t prompt_count) const;
  void set_max_tokens(int asked);
  /// Where tokenising may stop. A prompt that overshoots the context is still counted, so that its client can
  /// tell how much to cut, but one of many megabytes is not tokenised to its end.
  int max_counted_tokens() const;
  /// Refuses a prompt that the engine could not take, as the engine does not check.
  void add_prompt(Prompt prompt);
  /// Sets the grammar, and the markup that the reply is parsed for.
  void constrain_reply(const ToolChoice& tools, const std::optional<AnswerFormat>& answer);
  /// For a chat, in place of the last two: renders its prompt, adds it and constrains the reply.
  void add_chat(const ChatRequest& asked);

  int choice_count() const { return static_cast<int>(prompts.size()) * choices_per_prompt; }
  int max_tokens_after(const Prompt& prompt) const;
  GenerationRequest generation_for(int choice) const;
  ApiError reply_too_large() const;
};

/// A SHA-256 digest that differs if any argument does, or "" if all are empty.
std::string cache_namespace_of(std::string_view client, std::string_view salt = {},
                               std::string_view user = {});

}  // namespace cleave::core
