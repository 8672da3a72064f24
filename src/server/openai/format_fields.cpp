#include <algorithm>
#include <utility>

#include "server/core/common_fields.hpp"
#include "server/openai/request.hpp"

namespace cleave::openai {
namespace {

using core::AnswerFormat;

/// vLLM takes a schema as an object or as its text, and leaves the prompt as it is.
std::optional<AnswerFormat> read_schema(Fields& fields, std::string_view name) {
  const bool is_object = fields.has_object(name);
  if (!is_object && !fields.asks_for(name)) return std::nullopt;
  const std::string param = fields.path_of(name);
  const auto parse = [&] { return Fields::parse(fields.required_string(name), fmt::format("'{}'", param)); };
  return AnswerFormat{.param = param,
                      .schema = is_object ? fields.object(name) : core::blaming(param, parse),
                      .is_shown = false};
}

std::optional<AnswerFormat> read_choices(Fields& fields, std::string_view name) {
  std::vector<std::string> choices = fields.strings(name);
  if (std::ranges::any_of(choices, &std::string::empty))
    throw invalid_parameter(fields.path_of(name), "must not hold an empty string");
  if (choices.empty()) return std::nullopt;
  return AnswerFormat{.param = fields.path_of(name), .choices = std::move(choices)};
}

}  // namespace

std::optional<AnswerFormat> read_answer_format(Fields& fields) {
  std::vector asked = {core::read_answer_format(fields, "response_format", "json_schema"),
                       read_schema(fields, "guided_json"), read_choices(fields, "guided_choice")};
  if (std::optional<Fields> outputs = fields.object("structured_outputs")) {
    for (const std::string_view name : {"regex", "grammar", "structural_tag"}) {
      if (outputs->asks_for(name)) throw unimplemented(outputs->path_of(name));
    }
    asked.insert(asked.end(), {read_schema(*outputs, "json"), read_choices(*outputs, "choice")});
    if (outputs->boolean("json_object").value_or(false)) {
      asked.emplace_back(AnswerFormat{outputs->path_of("json_object")});
    }
  }
  std::optional<AnswerFormat> only;
  for (std::optional<AnswerFormat>& format : asked) {
    if (!format) continue;
    if (only)
      throw invalid_parameter(format->param, fmt::format("and '{}' cannot both be given", only->param));
    only = std::move(format);
  }
  return only;
}

}  // namespace cleave::openai
