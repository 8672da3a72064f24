#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "server/core/service.hpp"

// Reads a request: OpenAI's fields, and those that vLLM, DeepSeek, Qwen and OpenRouter add to them.
namespace cleave::openai {

using core::Fields;
using core::invalid_parameter;
using core::Prompt;
using core::ServedModel;
using core::ToolChoice;
using core::unimplemented;

enum class Endpoint { text, chat };

/// A request to either completions endpoint, with the options that only change how its reply is written.
struct Request : core::CompletionRequest {
  Endpoint endpoint = Endpoint::text;
  bool include_usage = false;
  bool has_usage_in_every_chunk = false;
  bool return_token_ids = false;
  bool return_tokens_as_token_ids = false;
};

/// Throws an ApiError that names the field at fault.
Request read_request(Endpoint endpoint, Fields& fields, core::Service& service, const core::Call& call);

// Its parts, each in a file of its own. prompt_fields.cpp:
/// How many prompts `prompt` holds, without reading them.
std::int64_t count_prompts(Fields& fields);
/// Adds `prompt` to the request: a text, a list of token ids, or a list of either.
void read_prompts(Fields& fields, core::CompletionRequest& request);
/// Reads `prompt` where it can only be one text.
Prompt read_text_prompt(Fields& fields, const ServedModel& model);
/// Reads `prediction`, whose content is a text, a list of text parts, or a list of token ids.
std::optional<std::vector<TokenId>> read_prediction(Fields& fields, const core::CompletionRequest& request);
/// Reads `messages` and the options for the chat template.
chat::Chat read_chat(Fields& fields, const ServedModel& model, const ToolChoice& tools);

// tool_fields.cpp:
/// Reads `tools`, `tool_choice` and `parallel_tool_calls`. With "none", it is as if there were no tools.
ToolChoice read_tool_choice(Fields& fields);
/// The member `function` of a tool, a call or a choice, having checked its `type`.
Fields read_function(Fields& owner);

// format_fields.cpp:
/// Reads `response_format`, and vLLM's `structured_outputs`, `guided_json` and `guided_choice`.
std::optional<core::AnswerFormat> read_answer_format(Fields& fields);

// thinking_fields.cpp:
/// Sets the template's `variables` by OpenAI's `reasoning_effort`, DeepSeek's `thinking`, Qwen's
/// `enable_thinking` and OpenRouter's `reasoning`. Refuses what the model cannot do, and contradictions.
void read_thinking_fields(Fields& fields, const ServedModel& model, OrderedJson& variables);
/// For a text completion, which has no reasoning.
void refuse_thinking_fields(Fields& fields);
/// Reads `include_reasoning` and `reasoning.exclude`.
bool read_shows_reasoning(Fields& fields);
bool is_reasoning_part(Fields& part);
/// An assistant's `reasoning_content`, `reasoning`, OpenRouter's `reasoning_details`, or the reasoning parts
/// of its content: the first that has text.
std::optional<std::string> read_earlier_reasoning(Fields& message);

}  // namespace cleave::openai
