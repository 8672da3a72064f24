#include <utility>

#include "server/openai/request.hpp"

namespace cleave::openai {
namespace {

using core::AnswerFormat;

std::optional<AnswerFormat> read_response_format(Fields& fields) {
  std::optional<Fields> format = fields.object("response_format");
  const std::string type = format ? format->required_string("type") : "text";
  if (!format || type == "text") return std::nullopt;
  if (type == "json_object") return AnswerFormat{"response_format"};
  if (type != "json_schema") format->refuse("type", R"("text", "json_object" or "json_schema")");
  Fields described = format->required_object("json_schema");
  return AnswerFormat{described.path_of("schema"), described.object("schema")};
}

/// vLLM takes a schema as an object or as its text.
std::optional<AnswerFormat> read_schema(Fields& fields, std::string_view name) {
  const std::string param = fields.path_of(name);
  if (fields.has_object(name)) return AnswerFormat{param, fields.object(name)};
  if (!fields.asks_for(name)) return std::nullopt;
  const std::string text = fields.required_string(name);
  return AnswerFormat{param,
                      core::blaming(param, [&] { return Fields::parse(text, fmt::format("'{}'", param)); })};
}

std::optional<AnswerFormat> read_choices(Fields& fields, std::string_view name) {
  std::vector<std::string> choices = fields.nonempty_strings(name);
  if (choices.empty()) return std::nullopt;
  return AnswerFormat{.param = fields.path_of(name), .choices = std::move(choices)};
}

}  // namespace

std::optional<AnswerFormat> read_answer_format(Fields& fields) {
  std::vector asked = {read_response_format(fields), read_schema(fields, "guided_json"),
                       read_choices(fields, "guided_choice")};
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
