#include "server/core/reply_grammar.hpp"

#include <algorithm>

#include "server/core/api_error.hpp"
#include "text/grammar/builder.hpp"

namespace cleave::core {
namespace {

using grammar::Rule;

/// Builds the grammar of a whole reply: its reasoning, and then its content or tool calls.
class GrammarWriter {
 public:
  GrammarWriter(const tokenizer::Tokenizer& tokenizer, const reply::ReplyFormat& reply_format,
                const ToolChoice& tools, bool must_be_quick)
      : builder_(tokenizer, must_be_quick), shape_(reply_format), tools_(tools) {}

  std::string write(const std::optional<AnswerFormat>& answer) {
    return builder_.encode(builder_.sequence({reasoning(), body(answer)}));
  }

 private:
  Rule reasoning() {
    if (shape_.reasoning == reply::Reasoning::absent) return builder_.sequence({});
    const int max_breaks = shape_.line_breaks.are_kept_in_reasoning ? 0 : 2;
    const Rule rest =
        builder_.sequence({builder_.text_before(reply::kEndThink), builder_.markup(reply::kEndThink),
                           builder_.repeat(builder_.text("\n"), 0, max_breaks)});
    if (shape_.reasoning == reply::Reasoning::open) return rest;
    return builder_.optional(builder_.sequence({builder_.markup(reply::kThink), rest}));
  }

  Rule body(const std::optional<AnswerFormat>& answer) {
    if (shape_.calls == nullptr) return content(answer.value_or(AnswerFormat()));
    const reply::ToolCallFormat& format = *shape_.calls;
    const Rule list = calls(format);
    if (!answer && !tools_.is_required) {
      // Whatever the parser takes for the start of a call is held to the tools.
      if (format.is_whole_reply) {
        std::vector<std::string> starts(format.openers.begin(), format.openers.end());
        starts.emplace_back("\n");  // which the parser skips
        return builder_.choice({list, builder_.text_not_starting_with(starts)});
      }
      std::vector<Rule> blocks;
      blocks.reserve(format.openers.size());
      for (const std::string_view opener : format.openers)
        blocks.push_back(block_after(opener, format, list));
      return builder_.sequence(
          {builder_.text_before(format.openers), builder_.optional(builder_.choice(blocks))});
    }
    const Rule block = block_after(format.openers.front(), format, list);
    const Rule led = builder_.sequence({builder_.text(format.lead), block});
    return answer && !tools_.is_required ? builder_.choice({content(*answer), led}) : led;
  }

  Rule block_after(std::string_view opener, const reply::ToolCallFormat& format, Rule list) {
    const Rule close = builder_.markup(format.close);
    if (format.starts_call(opener)) return builder_.sequence({list, builder_.optional(close)});
    std::string open(format.open);
    if (!open.empty()) open.replace(0, format.openers.front().size(), opener);
    return builder_.sequence({builder_.markup(open), list, close});
  }

  Rule content(const AnswerFormat& answer) {
    if (answer.schema) {
      const OrderedJson& schema = answer.schema->json();
      const auto strictness =
          answer.is_strict ? grammar::Strictness::strict : grammar::Strictness::well_formed;
      return blaming(answer.param, [&] { return builder_.json_value(schema, answer.param, strictness); });
    }
    if (answer.choices.empty()) return builder_.json_object();
    std::vector<Rule> texts;
    texts.reserve(answer.choices.size());
    for (const std::string& text : answer.choices) texts.push_back(builder_.text(text));
    return builder_.choice(texts);
  }

  Rule calls(const reply::ToolCallFormat& format) {
    Rule after_name = builder_.markup(format.after_name);
    if (format.numbers_calls) after_name = builder_.sequence({call_number(), after_name});
    std::vector<Rule> named;
    named.reserve(tools_.callable.size());
    for (const Tool& tool : tools_.callable) {
      named.push_back(builder_.sequence({builder_.text(tool.name), after_name, arguments(format, tool)}));
    }
    const Rule call = builder_.sequence(
        {builder_.markup(format.before_name), builder_.choice(named), builder_.markup(format.end)});
    const Rule more = !shape_.ends_with_first_call
                          ? builder_.repeat(builder_.sequence({builder_.markup(format.between), call}), 0)
                          : builder_.sequence({});
    return builder_.sequence({call, more});
  }

  Rule call_number() {
    constexpr int kMaxDigits = 5;
    std::vector<Rule> digits(10);
    for (int digit = 0; digit < 10; ++digit) digits[digit] = builder_.text(std::to_string(digit));
    return builder_.sequence({builder_.text(":"), builder_.repeat(builder_.choice(digits), 1, kMaxDigits)});
  }

  Rule arguments(const reply::ToolCallFormat& format, const Tool& tool) {
    // A tool that nobody asked to have enforced must not fail the request by its schema.
    const bool is_enforced = tools_.is_required || tool.is_strict;
    const Fields schema = is_enforced ? tool.schema.value_or(no_arguments_) : any_arguments_;
    const std::string& param = tool.schema_param;
    const auto strictness = tool.is_strict ? grammar::Strictness::strict : grammar::Strictness::lenient;
    return blaming(param, [&] {
      using enum reply::ToolCallFormat::Kind;
      if (format.kind == tagged) return builder_.tagged_object(schema.json(), param, format.tags, strictness);
      // Between markers, a template prints the arguments as they came, so the model may have any habit.
      const auto spacing = format.kind == separated ? grammar::Spacing::free : grammar::Spacing::tojson;
      return builder_.json_object(schema.json(), param, strictness, spacing);
    });
  }

  grammar::Builder builder_;
  const reply::ReplyFormat& shape_;
  const ToolChoice& tools_;
  Fields no_arguments_ = Fields::parse(R"({"additionalProperties": false})", "a schema");
  Fields any_arguments_ = Fields::parse("{}", "a schema");
};

}  // namespace

// Every format of call writes a name as it is, between quotes or markers.
void check_tool_name(std::string_view name, std::string_view param) {
  constexpr std::size_t kMaxBytes = 256;
  const auto is_markup = [](unsigned char c) {
    return c < ' ' || c == '"' || c == '\\' || c == '<' || c == '{';
  };
  if (!name.empty() && name.size() <= kMaxBytes && std::ranges::none_of(name, is_markup)) return;
  throw invalid_parameter(
      param, fmt::format(R"(must be 1 to {} bytes, without a control character, ", \, < or {{)", kMaxBytes));
}

std::shared_ptr<const reply::KnownTools> known_tools(const ServedModel& model, const ToolChoice& tools,
                                                     bool must_be_quick) {
  if (tools.callable.empty()) return nullptr;
  const reply::ToolCallFormat& format = *model.template_capabilities.calls;
  const std::string_view name_end = format.after_name.substr(0, 1);
  grammar::Builder builder(model.require_tokenizer(), must_be_quick);
  auto known = std::make_shared<reply::KnownTools>();
  for (const Tool& tool : tools.callable) {
    if (tool.name.find_first_of(name_end) != std::string::npos) {
      throw invalid_parameter(tools.param,
                              fmt::format("has the name {}, but this model's calls end a name at {}",
                                          quote(tool.name), name_end));
    }
    const bool needs_types = format.has_bare_values() && tool.schema;
    known->emplace(tool.name,
                   needs_types ? builder.property_types(tool.schema->json()) : reply::ArgumentTypes());
  }
  return known;
}

std::string reply_grammar(const ServedModel& model, const reply::ReplyFormat& reply_format,
                          const ToolChoice& tools, const std::optional<AnswerFormat>& answer,
                          bool must_be_quick) {
  const bool constrains_calls = tools.is_required || tools.callable.size() < tools.declared.size() ||
                                std::ranges::any_of(tools.callable, &Tool::is_strict);
  if (!answer && !constrains_calls) return {};
  return blaming(answer ? answer->param : tools.param, [&] {
    return GrammarWriter(model.require_tokenizer(), reply_format, tools, must_be_quick).write(answer);
  });
}

}  // namespace cleave::core
