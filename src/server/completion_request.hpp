#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.hpp"
#include "server/choice_decoder.hpp"
#include "server/completion_limits.hpp"
#include "server/fields.hpp"
#include "server/prompt.hpp"

namespace cleave::server {

enum class Endpoint { text, chat };

/// A valid request to either completions endpoint. Its choices are numbered prompt by prompt.
struct CompletionRequest {
  Endpoint endpoint = Endpoint::text;
  std::vector<Prompt> prompts;
  int choices_per_prompt = 1;
  int max_model_len = 0;
  int max_tokens = 0;  // or as many as fit in the context
  SamplingOptions sampling;
  std::optional<std::uint64_t> seed;
  std::uint64_t default_seed = 0;
  std::optional<int> logprobs;
  TextOptions text;
  std::string grammar;
  std::string cache_namespace;
  bool echo = false;
  bool stream = false;
  bool include_usage = false;
  bool has_usage_in_every_chunk = false;
  bool return_token_ids = false;
  bool return_tokens_as_token_ids = false;

  int choice_count() const { return static_cast<int>(prompts.size()) * choices_per_prompt; }
  const Prompt& prompt_of(int choice) const { return prompts[choice / choices_per_prompt]; }
  int max_tokens_after(const Prompt& prompt) const;
  GenerationRequest generation_for(int choice) const;
};

/// What the server, and not the body, decides about a request.
struct RequestTerms {
  EngineLimits engine;
  CompletionLimits server;
  int max_reply_tokens = kNoLimit;
  std::string client;  // as Access::client_of names it
  std::uint64_t default_seed = 0;
};

/// Checks all that the engine takes on trust, and throws an ApiError that names the parameter at fault.
CompletionRequest read_completion_request(Endpoint endpoint, Fields& fields, const ServedModel& model,
                                          const RequestTerms& terms);

}  // namespace cleave::server
