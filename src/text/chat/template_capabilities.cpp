#include "text/chat/template_capabilities.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/chat/chat.hpp"
#include "text/chat/thinking.hpp"

namespace cleave::chat {
namespace {

constexpr std::string_view kName = "trial_tool";
constexpr std::string_view kTools = R"({"tools": [{"type": "function", "function": {
    "name": "trial_tool", "description": "A tool.", "parameters": {"type": "object", "required": ["key"],
    "properties": {"key": {"type": "string", "description": "A key."}}}}}]})";
constexpr std::string_view kUserMessage = R"([{"role": "user", "content": "Hello"}])";
constexpr std::string_view kHistory = R"([{{"role": "user", "content": "Hello"}}{}])";
constexpr std::string_view kRound = R"(,
    {{"role": "assistant", "content": {}, "tool_calls": [{{"id": "123456789", "type": "function",
      "function": {{"name": "trial_tool", "arguments": {}}}}}]}},
    {{"role": "tool", "tool_call_id": "123456789", "content": "Done"}})";

constexpr std::string_view kDocuments = R"({"documents": [{"title": "A title", "text": "A text."}]})";
constexpr std::string_view kSwitches = R"({{"enable_thinking": {0}, "thinking": {0}}})";
/// The members and values of OpenAI's messages and tools.
constexpr std::array kProtocolWords = {"role",       "system",       "user",      "assistant",
                                       "tool",       "content",      "reasoning", "reasoning_content",
                                       "tool_calls", "tool_call_id", "id",        "type",
                                       "function",   "name",         "arguments", "tools",
                                       "task"};

/// Messages in these roles, which all have the same text.
std::string conversation(std::initializer_list<const char*> roles, std::string_view text) {
  OrderedJson messages = OrderedJson::array();
  for (const char* role : roles) messages.push_back({{"role", role}, {"content", text}});
  return messages.dump();
}

std::optional<std::string> try_to_render(const ChatEncoder& encoder, std::string_view messages,
                                         std::string_view variables = "{}") {
  try {
    return encoder.render(parse_json<OrderedJson>(messages, "a trial"),
                          parse_json<OrderedJson>(variables, "a trial"), {});
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// The tool call format in which the prompt has the probe's call, with its arguments not doubly encoded.
const reply::ToolCallFormat* detect_call_format(std::string_view prompt) {
  for (const reply::ToolCallFormat* format : reply::call_formats().all()) {
    const std::string_view arguments =
        format->kind == reply::ToolCallFormat::Kind::tagged ? format->tags.open : R"({"key")";
    // Kimi's templates print the call's id, which the trial does not choose to suit them.
    const std::string head = format->numbers_calls ? "" : fmt::format("{}{}", format->before_name, kName);
    const std::string call = fmt::format("{}{}{}", head, format->after_name, arguments);
    if (contains(prompt, format->openers.front()) && contains(prompt, call)) return format;
  }
  return nullptr;
}

/// V3's and R1's templates open only the first block of a conversation, and V3's leaves that one unclosed.
bool delimits_every_call_block(const ChatEncoder& encoder, const reply::ToolCallFormat& format,
                               const std::string& round, std::string_view variables) {
  if (format.kind != reply::ToolCallFormat::Kind::separated) return true;
  const std::string prompt =
      try_to_render(encoder, fmt::format(kHistory, round + round), variables).value_or("");
  const auto recurs = [&](std::string_view part) { return prompt.find(part) != prompt.rfind(part); };
  return recurs(format.open) && recurs(format.close);
}

void probe_tool_calls(const ChatEncoder& encoder, std::string_view variables,
                      TemplateCapabilities& capabilities) {
  for (const bool has_content : {true, false}) {
    for (const bool as_object : {false, true}) {
      const std::string round = fmt::format(kRound, has_content ? R"("")" : "null",
                                            as_object ? R"({"key": "value"})" : R"("{\"key\": \"value\"}")");
      const reply::ToolCallFormat* format =
          detect_call_format(try_to_render(encoder, fmt::format(kHistory, round), variables).value_or(""));
      if (format == nullptr) continue;
      capabilities.calls = format;
      capabilities.has_native_tool_calls = true;
      if (!delimits_every_call_block(encoder, *format, round, variables)) return;
      capabilities.call_arguments =
          as_object ? TemplateCapabilities::Arguments::object : TemplateCapabilities::Arguments::string;
      capabilities.requires_null_content = !has_content;
      return;
    }
  }
}

/// A round of tool use as `render_chat` writes it, or nothing at all if that fails.
std::string render_round(const ChatEncoder& encoder, const TemplateCapabilities& capabilities,
                         std::string_view content) try {
  const std::string round = fmt::format(kRound, OrderedJson(content).dump(), R"("{\"key\": true}")");
  Chat chat{.messages = OrderedJson::parse(fmt::format(kHistory, round)),
            .tools = OrderedJson::parse(kTools)["tools"],
            .variables = OrderedJson::parse(fmt::format(kSwitches, true))};
  chat.messages[1]["reasoning"] = chat.messages[1]["reasoning_content"] = "\nHm\n";
  return render_chat(encoder, capabilities, std::move(chat));
} catch (const Error&) {
  return "";
}

/// What a reply must be like, and what the parser must keep of it, for the template to write it again.
void probe_round_trip(const ChatEncoder& encoder, TemplateCapabilities& capabilities) {
  const std::string text = "1234567890";
  const std::string prompt = render_round(encoder, capabilities, text);
  const reply::ToolCallFormats& formats = reply::call_formats();
  if (capabilities.calls == &formats.qwen3_coder && contains(prompt, "\nTrue\n"))
    capabilities.calls = &formats.qwen3_coder_python;
  reply::LineBreaks& breaks = capabilities.line_breaks;
  const std::string thought = fmt::format("{}\nHm\n{}{}", reply::kThink, reply::kEndThink, text);
  breaks.are_kept_in_reasoning = capabilities.opens_reasoning && contains(prompt, thought);
  // Models often write more line breaks before a call than their template does, but none where it has none.
  const std::size_t start = prompt.find(text + '\n');
  if (start == std::string::npos) return;
  const std::size_t end = start + text.size();
  if (render_round(encoder, capabilities, text + '\n') == std::string(prompt).insert(end, "\n"))
    breaks.dropped_before_calls = prompt.find_first_not_of('\n', end) - end;
}

/// Throws if the prompt does not depend on the messages. A template that rejects the probes passes: it may
/// accept other conversations, and each request will report its error.
void require_messages(const ChatEncoder& encoder, bool has_tools) {
  const auto prompts_of = [&](std::string_view text) {
    const std::string_view variables = has_tools ? kTools : "{}";
    return std::array{
        try_to_render(encoder, conversation({"user"}, text), variables),
        try_to_render(encoder, conversation({"system", "user", "assistant", "user"}, text), variables)};
  };
  const auto prompts = prompts_of("Hello");
  const bool is_accepted = std::ranges::count(prompts, std::optional<std::string>()) == 0;
  if (is_accepted && prompts == prompts_of("Good day")) {
    throw Error("{} {}; mend it, or give another with --chat-template", encoder.origin(has_tools),
                trimmed(prompts[0].value_or("")).empty() ? "is empty, or writes nothing"
                                                         : "writes none of the messages");
  }
}

bool renders_history(const ChatEncoder& encoder) {
  constexpr std::string_view kText = "1234567890123456";
  const std::string prompt =
      try_to_render(encoder, conversation({"user", "assistant", "user"}, kText)).value_or("");
  int count = 0;
  for (std::size_t at = prompt.find(kText); at != std::string::npos; at = prompt.find(kText, at + 1)) ++count;
  return count >= 3;
}

void probe_thinking(const ChatEncoder& encoder, TemplateCapabilities& capabilities) {
  const auto start_with = [&](bool thinks) {
    const auto prompt = try_to_render(encoder, kUserMessage, fmt::format(kSwitches, thinks));
    return reasoning_after(prompt.value_or(""), "", /*has_think_tokens=*/true);
  };
  const reply::Reasoning start = start_with(true);
  capabilities.has_thinking_switch = start != start_with(false);
  capabilities.opens_reasoning = start == reply::Reasoning::open;
}

/// A template raises an error at a level that it does not know, or takes it for one that it names.
std::vector<std::string_view> probe_efforts(const ChatEncoder& encoder) {
  const std::vector<std::string> phrases = encoder.phrases();
  const auto is_named = [&](std::string_view effort) { return std::ranges::count(phrases, effort) > 0; };
  const auto prompt_at = [&](std::string_view effort) {
    OrderedJson variables = OrderedJson::parse(fmt::format(kSwitches, true));
    variables["reasoning_effort"] = effort;
    return try_to_render(encoder, kUserMessage, variables.dump());
  };
  std::vector<std::pair<std::string_view, std::string>> rendered;
  std::set<std::string> named_prompts;
  for (const std::string_view effort : std::span(kEfforts).subspan(1)) {
    const std::optional<std::string> prompt = prompt_at(effort);
    if (!prompt) continue;
    rendered.emplace_back(effort, *prompt);
    if (is_named(effort)) named_prompts.insert(*prompt);
  }
  std::vector<std::string_view> efforts;
  if (named_prompts.size() < 2) return efforts;
  for (const auto& [effort, prompt] : rendered) {
    if (is_named(effort) || !named_prompts.contains(prompt)) efforts.push_back(effort);
  }
  return efforts;
}

/// Qwen3.5's template raises an error at a system message that is not the first.
bool refuses_later_system(const ChatEncoder& encoder) {
  return try_to_render(encoder, conversation({"system", "user"}, "Hello")) &&
         !try_to_render(encoder, conversation({"system", "user", "assistant", "system", "user"}, "Hello"));
}

std::string_view without_trailing_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(reply::kWhiteSpace) + 1);
}

}  // namespace

std::string_view TemplateCapabilities::nearest_effort(std::string_view wanted) const {
  if (efforts.empty() || wanted == "none") return wanted;
  const auto* found =
      std::find_first_of(std::ranges::find(kEfforts, wanted), kEfforts.end(), efforts.begin(), efforts.end());
  return found == kEfforts.end() ? efforts.back() : *found;
}

TemplateCapabilities probe_capabilities(const ChatEncoder& encoder) {
  for (const bool has_tools : {false, true}) require_messages(encoder, has_tools);
  TemplateCapabilities capabilities;
  probe_tool_calls(encoder, "{}", capabilities);
  if (!capabilities.has_native_tool_calls)
    probe_tool_calls(encoder, kTools, capabilities);  // `tools` may select the tool_use template

  const std::optional<std::string> described = try_to_render(encoder, kUserMessage, kTools);
  // Granite's template tells the model how to call, and yet writes no earlier call.
  const reply::ToolCallFormat& granite = reply::call_formats().granite;
  if (!capabilities.has_native_tool_calls && contains(described.value_or(""), granite.openers.front())) {
    capabilities.calls = &granite;
    capabilities.has_native_tool_calls = true;
  }
  // If the encoder throws on tools, pass them all the same, so that the client sees its error.
  capabilities.renders_tools =
      capabilities.has_native_tool_calls && (!described || contains(*described, kName));

  probe_thinking(encoder, capabilities);
  capabilities.efforts = probe_efforts(encoder);
  if (refuses_later_system(encoder)) capabilities.system_role = TemplateCapabilities::SystemRole::first_only;
  const std::optional<std::string> documented = try_to_render(encoder, kUserMessage, kDocuments);
  capabilities.renders_documents = !documented || documented != try_to_render(encoder, kUserMessage);
  capabilities.renders_history = renders_history(encoder);
  probe_round_trip(encoder, capabilities);
  return capabilities;
}

std::vector<std::string> fixed_phrases(const ChatEncoder& encoder, const TemplateCapabilities& capabilities) {
  std::vector<std::string> phrases = encoder.phrases();
  phrases.insert(phrases.end(), kProtocolWords.begin(), kProtocolWords.end());
  phrases.insert(phrases.end(), kEfforts.begin(), kEfforts.end());
  // What Cleave writes itself where the template does not support tools.
  const std::array call = {reply::Call{"", ""}};
  phrases.insert(phrases.end(), {reply::write_calls(*capabilities.calls, call), std::string(kToolResponse)});
  // A template may put a token together, as in `<|{{ role }}|>`.
  const std::string round = fmt::format(kRound, R"("")", R"("{}")");
  for (const std::string& messages :
       {conversation({"user", "assistant", "user"}, "Hello"), conversation({"system", "user"}, "Hello"),
        fmt::format(kHistory, round)}) {
    for (const std::string& variables : {fmt::format(kSwitches, true), fmt::format(kSwitches, false),
                                         std::string(kTools), std::string(kDocuments)}) {
      phrases.push_back(try_to_render(encoder, messages, variables).value_or(""));
    }
  }
  return phrases;
}

reply::Reasoning reasoning_after(std::string_view prompt, std::string_view continued, bool has_think_tokens) {
  prompt = without_trailing_space(prompt);
  if (prompt.ends_with(reply::kThink)) return reply::Reasoning::open;
  if (prompt.ends_with(reply::kEndThink) || !has_think_tokens) return reply::Reasoning::absent;
  if (continued.empty()) return reply::Reasoning::possible;
  if (contains(continued, reply::kEndThink)) return reply::Reasoning::absent;
  if (prompt.ends_with(trimmed(continued))) prompt.remove_suffix(trimmed(continued).size());
  const bool has_opened =
      without_trailing_space(prompt).ends_with(reply::kThink) || contains(continued, reply::kThink);
  return has_opened ? reply::Reasoning::open : reply::Reasoning::absent;
}

}  // namespace cleave::chat
