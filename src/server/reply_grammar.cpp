#include "server/reply_grammar.hpp"

#include <algorithm>
#include <utility>

#include "server/api_error.hpp"
#include "text/grammar/builder.hpp"

namespace cleave::server {
namespace {

using grammar::Part;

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
  return AnswerFormat{param, blaming(param, [&] { return Fields::parse(text, fmt::format("'{}'", param)); })};
}

std::optional<AnswerFormat> read_choices(Fields& fields, std::string_view name) {
  std::vector<std::string> choices = fields.strings(name);
  if (choices.empty()) return std::nullopt;
  if (std::ranges::any_of(choices, &std::string::empty)) {
    throw invalid_parameter(fields.path_of(name), "must not hold an empty string");
  }
  return AnswerFormat{.param = fields.path_of(name), .choices = std::move(choices)};
}

bool is_strict(Tool tool) { return tool.function.boolean("strict").value_or(false); }

class GrammarWriter {
 public:
  GrammarWriter(const tokenizer::Tokenizer& tokenizer, const reply::ReplyShape& shape,
                const ToolChoice& tools)
      : builder_(tokenizer), shape_(shape), tools_(tools) {}

  std::string write(const std::optional<AnswerFormat>& answer) {
    return builder_.encode(builder_.sequence({reasoning(), body(answer)}));
  }

 private:
  Part reasoning() {
    if (shape_.reasoning == reply::Reasoning::absent) return builder_.sequence({});
    const Part rest =
        builder_.sequence({builder_.text_before(reply::kEndThink), builder_.markup(reply::kEndThink),
                           builder_.repeat(builder_.text("\n"), 0, 2)});
    if (shape_.reasoning == reply::Reasoning::open) return rest;
    return builder_.optional(builder_.sequence({builder_.markup(reply::kThink), rest}));
  }

  Part body(const std::optional<AnswerFormat>& answer) {
    if (shape_.calls == nullptr) return content(answer.value_or(AnswerFormat()));
    const reply::CallFormat& format = *shape_.calls;
    const Part list = calls(format);
    if (!answer && !tools_.is_required) {
      // Whatever the parser takes for the start of a call is held to the tools.
      std::vector<Part> blocks;
      blocks.reserve(format.openers.size());
      for (const std::string_view opener : format.openers)
        blocks.push_back(block_after(opener, format, list));
      return builder_.sequence(
          {builder_.text_before(format.openers), builder_.optional(builder_.choice(blocks))});
    }
    const Part block = block_after(format.openers.front(), format, list);
    const Part led = builder_.sequence({builder_.optional(builder_.text(format.lead)), block});
    return answer && !tools_.is_required ? builder_.choice({content(*answer), led}) : led;
  }

  Part block_after(std::string_view opener, const reply::CallFormat& format, Part list) {
    const Part close = builder_.markup(format.close);
    if (format.starts_call(opener)) return builder_.sequence({list, builder_.optional(close)});
    std::string open(format.open);
    if (!open.empty()) open.replace(0, format.openers.front().size(), opener);
    return builder_.sequence({builder_.markup(open), list, close});
  }

  Part content(const AnswerFormat& answer) {
    if (answer.schema) {
      const OrderedJson& schema = answer.schema->json();
      return blaming(answer.param, [&] { return builder_.json_value(schema, answer.param); });
    }
    if (answer.choices.empty()) return builder_.json_object();
    std::vector<Part> texts;
    texts.reserve(answer.choices.size());
    for (const std::string& text : answer.choices) texts.push_back(builder_.text(text));
    return builder_.choice(texts);
  }

  Part calls(const reply::CallFormat& format) {
    const Part after_name = builder_.markup(format.after_name);
    std::vector<Part> named;
    named.reserve(tools_.callable.size());
    for (const Tool& tool : tools_.callable) {
      named.push_back(builder_.sequence({builder_.text(tool.name), after_name, arguments(format, tool)}));
    }
    const Part call = builder_.sequence(
        {builder_.markup(format.before_name), builder_.choice(named), builder_.markup(format.end)});
    const Part more = tools_.allows_several
                          ? builder_.repeat(builder_.sequence({builder_.markup(format.between), call}), 0)
                          : builder_.sequence({});
    return builder_.sequence({call, more});
  }

  Part arguments(const reply::CallFormat& format, Tool tool) {
    // A tool that nobody asked to have enforced must not fail the request by its schema.
    const bool is_enforced = tools_.is_required || is_strict(tool);
    const Fields schema =
        is_enforced ? tool.function.object("parameters").value_or(no_arguments_) : any_arguments_;
    const std::string param = tool.function.path_of("parameters");
    const auto strictness = is_strict(tool) ? grammar::Strictness::strict : grammar::Strictness::lenient;
    return blaming(param, [&] {
      if (format.kind != reply::CallFormat::Kind::tagged)
        return builder_.json_object(schema.json(), param, strictness);
      return builder_.tagged_object(
          schema.json(), param,
          {std::string(reply::dsml::kOpen), std::string(reply::dsml::kBeforeText),
           std::string(reply::dsml::kBeforeJson), std::string(reply::dsml::kClose), "\n"},
          strictness);
    });
  }

  grammar::Builder builder_;
  const reply::ReplyShape& shape_;
  const ToolChoice& tools_;
  Fields no_arguments_ = Fields::parse(R"({"additionalProperties": false})", "a schema");
  Fields any_arguments_ = Fields::parse("{}", "a schema");
};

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

std::string reply_grammar(const ServedModel& model, const reply::ReplyShape& shape, const ToolChoice& tools,
                          const std::optional<AnswerFormat>& answer) {
  const bool constrains_calls = tools.is_required || tools.callable.size() < tools.declared.size() ||
                                std::ranges::any_of(tools.callable, is_strict);
  if (!answer && !constrains_calls) return {};
  return blaming(answer ? answer->param : "tools",
                 [&] { return GrammarWriter(model.require_tokenizer(), shape, tools).write(answer); });
}

}  // namespace cleave::server
