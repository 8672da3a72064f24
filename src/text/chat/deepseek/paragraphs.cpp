#include "text/chat/deepseek/paragraphs.hpp"

#include "base/error.hpp"
#include "base/file.hpp"
#include "text/chat/deepseek/tokens.hpp"
#include "text/jinja/printing.hpp"
#include "text/reply/call_format.hpp"

namespace cleave::chat::deepseek {
namespace {

using jinja::Dict;
using jinja::Value;

std::string string_named(const PythonConstants& constants, std::string_view name) {
  const Value value = constants.at(name);
  if (!value.is_string()) throw Error("{} is not a string", name);
  return value.as_string();
}

std::string fill_in(const PythonConstants& constants, std::string_view name, const Dict& fields) {
  const std::string pattern = string_named(constants, name);
  try {
    return jinja::format_with_braces(pattern, {}, fields);
  } catch (const Error& error) {
    throw Error("{}: {}", name, error.what());
  }
}

/// The first release has one paragraph, for max. Later ones have a table.
std::string effort_paragraph(const PythonConstants& constants, std::string_view level) {
  constexpr std::string_view kOnlyParagraph = "REASONING_EFFORT_MAX";
  constexpr std::string_view kTable = "REASONING_EFFORT_PROMPTS";
  if (!constants.contains(kTable)) {
    if (!constants.contains(kOnlyParagraph))
      throw Error("it defines neither {} nor {}", kTable, kOnlyParagraph);
    return level == "max" ? string_named(constants, kOnlyParagraph) : "";
  }
  const Value table = constants.at(kTable);
  const Value paragraph = table.is(jinja::Kind::dict) ? table.as_dict().get(level) : Value();
  if (!paragraph.is_string()) throw Error("{} has no string under \"{}\"", kTable, level);
  return paragraph.as_string();
}

}  // namespace

Paragraphs::Paragraphs(const std::filesystem::path& model_folder, const Encoding& encoding)
    : encoding_(encoding) {
  if (!is_listed(model_folder / encoding.file)) {
    failure_ =
        "the model's folder lacks that file; copy it from DeepSeek's release, or give a --chat-template, and "
        "restart";
    return;
  }
  try {
    constants_.emplace(read_text_file(model_folder / encoding.file));
  } catch (const Error& error) {
    failure_ = error.what();
  }
}

template <typename Read>
std::string Paragraphs::read(std::string_view purpose, const Read& from_constants) const {
  try {
    if (!constants_) throw Error("{}", failure_);
    return from_constants(*constants_);
  } catch (const Error& error) {
    throw Error("cannot read the paragraph for {} from {}: {}", purpose, encoding_.file, error.what());
  }
}

std::string Paragraphs::tools(std::string_view schemas) const {
  Dict fields;
  fields.set("tool_schemas", schemas);
  fields.set("dsml_token", kDsml);
  fields.set("thinking_start_token", reply::kThink);
  fields.set("thinking_end_token", reply::kEndThink);
  return read("tools",
              [&](const auto& constants) { return fill_in(constants, encoding_.tools_paragraph, fields); });
}

std::string Paragraphs::response_format(std::string_view schema) const {
  Dict fields;
  fields.set("schema", schema);
  return read("a response format",
              [&](const auto& constants) { return fill_in(constants, "response_format_template", fields); });
}

std::string Paragraphs::effort(std::string_view level) const {
  if (level == "low" || !encoding_.has_v4_features) return "";  // no release has one for low
  return read("this reasoning effort",
              [&](const auto& constants) { return effort_paragraph(constants, level); });
}

}  // namespace cleave::chat::deepseek
