#include "text/chat/deepseek/turns.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "text/chat/call_arguments.hpp"
#include "text/chat/client_json.hpp"
#include "text/chat/deepseek/tokens.hpp"
#include "text/reply/call_format.hpp"

namespace cleave::chat::deepseek {
namespace {

using jinja::Kind;
using jinja::Value;

/// In the order of Role.
constexpr std::array<std::string_view, 6> kRoles = {"system",    "developer",       "user",
                                                    "assistant", "latest_reminder", "tool"};

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  return fmt::format("{}", fmt::join(pieces, separator));
}

std::string read_text(const RequestField& content) {
  if (!content.value().is(Kind::list)) return content.string_or_empty();
  std::vector<std::string> parts;
  for (const RequestField& part : content.items()) {
    if (part["type"].string() != "text") part["type"].refuse("\"text\"");
    parts.push_back(part["text"].string());
  }
  return join(parts, "\n\n");
}

/// Invalid JSON, which a model may have written, is wrapped as a single argument named "arguments".
std::vector<Argument> read_arguments(const RequestField& arguments) {
  const Value& given = arguments.value();
  if (arguments.is_absent() || given == "") return {};
  const std::string text = given.is_string() ? given.as_string() : arguments.json();
  if (auto split = split_arguments(text)) return std::move(*split);
  if (try_parse_client_json(text)) arguments.refuse("an object, or the JSON text of one");
  return {{.name = "arguments", .value = text}};
}

reply::Call read_call(const RequestField& function, const reply::ArgumentTags& tags) {
  std::vector<std::string> lines;
  for (const auto& [name, value, json] : read_arguments(function["arguments"]))
    lines.push_back(tags.write(name, value.is_string() ? value.get<std::string>() : json, value.is_string()));
  return {function["name"].string(), join(lines, tags.separator)};
}

class TurnReader {
 public:
  explicit TurnReader(const Encoding& encoding) : encoding_(encoding) {}

  void add(const RequestField& message) {
    auto role = static_cast<Role>(message["role"].choice(kRoles));
    if (role == Role::developer && turns_.empty()) role = Role::system;
    if (role == Role::tool) return add_result(message);
    Turn turn{.role = role, .text = read_text(message["content"])};
    if (const RequestField task = message["task"]; encoding_.has_v4_features && !task.is_absent())
      turn.task = kTasks[task.choice(kTasks)];
    if (role == Role::user && encoding_.merges_user_turns) return add_user_message(std::move(turn));
    finish_user_turn();
    if (role == Role::assistant) read_reply(message, turn);
    if (role == Role::system || role == Role::developer) read_declarations(message, turn.declared);
    turns_.push_back(std::move(turn));
  }

  std::vector<Turn> finish() {
    finish_user_turn();
    return std::move(turns_);
  }

 private:
  /// A task ends its turn.
  void add_user_message(Turn turn) {
    if (!parts_.empty() && !turns_.back().task.empty()) finish_user_turn();
    if (parts_.empty()) turns_.push_back({.role = Role::user});
    turns_.back().task = std::move(turn.task);
    parts_.emplace_back(std::move(turn.text));
  }

  void add_result(const RequestField& message) {
    if (parts_.empty()) turns_.push_back({.role = encoding_.merges_user_turns ? Role::user : Role::tool});
    const auto call = call_order_.find(message["tool_call_id"].string_or_empty());
    results_.emplace(call == call_order_.end() ? 0 : call->second, read_text(message["content"]));
    parts_.emplace_back();
  }

  void finish_user_turn() {
    if (parts_.empty()) return;
    std::vector<std::string> texts;
    texts.reserve(parts_.size());
    auto result = results_.begin();
    for (std::optional<std::string>& part : parts_) {
      texts.push_back(part ? std::move(*part)
                           : fmt::format(fmt::runtime(encoding_.result), (result++)->second));
    }
    turns_.back().text =
        encoding_.merges_user_turns ? join(texts, "\n\n") : fmt::format(kResults, join(texts, "\n"));
    parts_.clear();
    results_.clear();
  }

  void read_reply(const RequestField& message, Turn& turn) {
    for (const char* name : {"reasoning", "reasoning_content"}) {  // vLLM's name, and DeepSeek's
      if (!message[name].is_absent()) turn.reasoning = message[name].string();
    }
    turn.has_eos = !message["wo_eos"].boolean().value_or(false);

    const std::vector<RequestField> calls = message["tool_calls"].items();
    if (calls.empty()) return;
    call_order_.clear();
    const reply::ToolCallFormat& format = reply::call_formats().*encoding_.calls;
    std::vector<reply::Call> written;
    for (const RequestField& call : calls) {
      if (const std::string id = call["id"].string_or_empty(); !id.empty()) call_order_[id] = written.size();
      written.push_back(read_call(call["function"], format.tags));
    }
    turn.tool_calls = std::string(format.lead) + reply::write_calls(format, written);
  }

  const Encoding& encoding_;
  std::vector<Turn> turns_;
  std::map<std::string, std::size_t> call_order_;  // by id, in the last turn that made calls
  // The user turn in progress: its texts, with a gap for each tool result, and the results in call order.
  std::vector<std::optional<std::string>> parts_;
  std::multimap<std::size_t, std::string> results_;
};

}  // namespace

std::vector<Turn> read_turns(const RequestField& messages, const Encoding& encoding) {
  TurnReader reader(encoding);
  for (const RequestField& message : messages.items()) reader.add(message);
  std::vector<Turn> turns = reader.finish();
  if (turns.empty()) messages.refuse("a list of one or more messages");
  return turns;
}

void read_declarations(const RequestField& object, Declarations& declared) {
  const std::set<std::string> known(declared.tool_schemas.begin(), declared.tool_schemas.end());
  for (const RequestField& tool : object["tools"].items()) {
    const RequestField function = tool["function"];
    if (!function.value().is(Kind::dict)) function.refuse("an object");
    if (std::string schema = function.json(); !known.contains(schema))
      declared.tool_schemas.push_back(std::move(schema));
  }
  const RequestField format = object["response_format"];
  if (format.value().is_true() && std::ranges::count(declared.response_schemas, format.json()) == 0)
    declared.response_schemas.push_back(format.json());
}

}  // namespace cleave::chat::deepseek
