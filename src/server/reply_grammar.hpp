#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/served_model.hpp"
#include "server/tool_fields.hpp"
#include "text/reply/reply_parser.hpp"

namespace cleave::server {

/// What a reply's content must be: one of `choices`, or JSON by `schema`, or else any JSON object.
struct AnswerFormat {
  std::string param;  // that asks for it
  std::optional<Fields> schema;
  std::vector<std::string> choices;
};

/// Reads `response_format`, and vLLM's `structured_outputs`, `guided_json` and `guided_choice`.
std::optional<AnswerFormat> read_answer_format(Fields& fields);

/// For GenerationRequest::grammar; empty if the reply is free. Its reasoning always is.
std::string reply_grammar(const ServedModel& model, const reply::ReplyShape& shape, const ToolChoice& tools,
                          const std::optional<AnswerFormat>& answer);

}  // namespace cleave::server
