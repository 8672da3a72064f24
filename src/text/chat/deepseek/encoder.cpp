#include "text/chat/deepseek/encoder.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/file.hpp"
#include "text/chat/deepseek/paragraphs.hpp"
#include "text/chat/deepseek/tokens.hpp"
#include "text/chat/deepseek/turns.hpp"
#include "text/chat/thinking.hpp"
#include "text/jinja/from_json.hpp"
#include "text/reply/call_format.hpp"

namespace cleave::chat::deepseek {
namespace {

constexpr std::array<std::string_view, 2> kExtraRoles = {"developer", "latest_reminder"};
/// The model's level for each of kEfforts, as DeepSeek's API maps them.
constexpr std::array<std::string_view, kEfforts.size()> kLevels = {"low",  "low",  "low", "high",
                                                                   "high", "high", "max"};

struct Mode {
  bool thinks = false;
  bool keeps_all_reasoning = false;
  std::string_view level = "low";
};

Mode read_mode(const RequestField& variables, bool is_thinking_wanted) {
  for (const char* name : kThinkingSwitches) variables[name].check_boolean();
  const RequestField effort = variables["reasoning_effort"];
  return {.thinks = is_thinking_wanted && effort.value() != "none",
          .keeps_all_reasoning = !variables["drop_thinking"].boolean().value_or(true),
          .level = effort.is_absent() ? "low" : kLevels[effort.choice(kEfforts)]};
}

/// The request's tools and response format go into the opening system turn, which is added if it is missing.
void add_declarations(const RequestField& variables, std::vector<Turn>& turns) {
  if (turns.front().role != Role::system) turns.insert(turns.begin(), {.role = Role::system});
  read_declarations(variables, turns.front().declared);
}

/// A client may send a reply back verbatim, with its reasoning still before `</think>` in the content.
void separate_reasoning(Turn& turn) {
  if (turn.role != Role::assistant || turn.reasoning) return;
  if (const std::size_t end = turn.text.find(reply::kEndThink); end != std::string::npos) {
    turn.reasoning = turn.text.substr(0, end);
    turn.text.erase(0, end + reply::kEndThink.size());
  }
}

std::size_t last_user_turn(const std::vector<Turn>& turns) {
  const auto found = std::find_if(turns.rbegin(), turns.rend(),
                                  [](const Turn& turn) { return turn.is_user_or_developer(); });
  return found == turns.rend() ? 0 : turns.rend() - found - 1;
}

class PromptWriter {
 public:
  PromptWriter(const Encoding& encoding, const Paragraphs& paragraphs, std::vector<Turn> turns,
               const Mode& mode)
      : encoding_(encoding), paragraphs_(paragraphs), turns_(std::move(turns)), mode_(mode) {
    if (!mode.thinks) return;
    std::ranges::for_each(turns_, separate_reasoning);
    const auto has_tools = [](const Turn& turn) { return !turn.declared.tool_schemas.empty(); };
    if (encoding.has_v4_features && (mode.keeps_all_reasoning || std::ranges::any_of(turns_, has_tools)))
      return;
    first_with_reasoning_ = last_user_turn(turns_);
  }

  std::string write(const jinja::ChatOptions& options) {
    if (options.continue_final_message) turns_.back().has_eos = false;
    prompt_ = kBos;
    if (mode_.thinks) prompt_ += paragraphs_.effort(mode_.level);
    for (std::size_t i = 0; i < turns_.size(); ++i) {
      if (turns_[i].role == Role::assistant) {
        write_reply(i);
      } else {
        if (follows_unanswered_turn(i)) open_reply(turns_[i - 1], /*with_reasoning=*/false);
        write_turn(turns_[i]);
      }
    }
    if (options.add_generation_prompt) open_assistant_turn(turns_.size() - 1);
    return std::move(prompt_);
  }

 private:
  bool has_reasoning(std::size_t index) const { return mode_.thinks && index >= first_with_reasoning_; }

  /// V3.2 opens a reply after every user turn and block of results, even if another user turn follows.
  bool follows_unanswered_turn(std::size_t index) const {
    return !encoding_.merges_user_turns && turns_[index].role == Role::user &&
           (turns_[index - 1].role == Role::user || turns_[index - 1].role == Role::tool);
  }

  void write_turn(const Turn& turn) {
    if (turn.is_user_or_developer()) prompt_ += kUser;
    if (turn.role == Role::latest_reminder) prompt_ += kLatestReminder;
    prompt_ += turn.text;
    const auto& [tool_schemas, response_schemas] = turn.declared;
    if (!tool_schemas.empty())
      prompt_ += "\n\n" + paragraphs_.tools(fmt::format("{}", fmt::join(tool_schemas, "\n")));
    for (const std::string& schema : response_schemas)
      prompt_ += "\n\n" + paragraphs_.response_format(schema);
  }

  void write_reply(std::size_t index) {
    const Turn& turn = turns_[index];
    const bool reasons = open_assistant_turn(index - 1);  // the first turn is the system's
    // A continued reply that has no content yet resumes within its reasoning.
    const bool has_answer = turn.has_eos || !turn.text.empty() || !turn.tool_calls.empty();
    if (reasons) prompt_.append(turn.reasoning.value_or("")).append(has_answer ? reply::kEndThink : "");
    prompt_.append(turn.text).append(turn.tool_calls);
    if (turn.has_eos) prompt_ += kEos;
  }

  /// Opens the assistant's turn after turn `index`, and returns whether it starts with reasoning. DeepSeek's
  /// encoder does so only after a user's turn; after any other, the reply would read as part of that turn.
  bool open_assistant_turn(std::size_t index) {
    if (!turns_[index].has_eos) return false;  // it is still open
    const std::string& task = task_after(index);
    const bool reasons = task.empty() && has_reasoning(index);
    if (task.empty()) open_reply(turns_[index], reasons);
    if (task == "action") open_reply(turns_[index], mode_.thinks);
    if (!task.empty()) prompt_ += fmt::format(kTask, task);
    return reasons;
  }

  /// A reminder may come between a task and its reply.
  const std::string& task_after(std::size_t index) const {
    while (turns_[index].role == Role::latest_reminder && turns_[index].task.empty()) --index;
    return turns_[index].task;
  }

  void open_reply(const Turn& previous, bool with_reasoning) {
    prompt_.append(previous.role == Role::tool ? "\n\n" : kAssistant)
        .append(with_reasoning ? reply::kThink : reply::kEndThink);
  }

  const Encoding& encoding_;
  const Paragraphs& paragraphs_;
  std::vector<Turn> turns_;
  Mode mode_;
  std::size_t first_with_reasoning_ = 0;
  std::string prompt_;
};

class Encoder final : public ChatEncoder {
 public:
  Encoder(const std::filesystem::path& model_folder, const Encoding& encoding)
      : encoding_(encoding), paragraphs_(model_folder, encoding) {}

  std::string render(const OrderedJson& messages, const OrderedJson& variables,
                     const jinja::ChatOptions& options) const override {
    options.check();
    const RequestField settings(jinja::from_json(variables), "chat_template_kwargs");
    std::vector<Turn> turns = read_turns({jinja::from_json(messages), "messages"}, encoding_);
    add_declarations(settings, turns);
    const Mode mode = read_mode(settings, wants_thinking(variables).value_or(false));
    return PromptWriter(encoding_, paragraphs_, std::move(turns), mode).write(options);
  }

  std::span<const std::string_view> extra_roles() const override {
    return std::span(kExtraRoles).first(encoding_.has_v4_features ? kExtraRoles.size() : 0);
  }

  // The grammar enforces the format in any case, so a folder without the paragraph must not fail the request.
  std::string describe_answer(std::string_view schema) const override try {
    return paragraphs_.response_format(schema);
  } catch (const Error&) {
    return ChatEncoder::describe_answer(schema);
  }

  std::vector<std::string> phrases() const override {
    std::vector<std::string> phrases(kExtraRoles.begin(), kExtraRoles.end());
    for (const std::string_view text : {kBos, kEos, kUser, kAssistant, kLatestReminder, reply::kThink,
                                        reply::kEndThink, encoding_.result, kResults})
      phrases.emplace_back(text);
    for (const std::string_view task : kTasks)
      phrases.insert(phrases.end(), {std::string(task), fmt::format(kTask, task)});
    return phrases;
  }

  std::string origin(bool /*has_tools*/) const override { return std::string(encoding_.name); }

 private:
  const Encoding& encoding_;
  Paragraphs paragraphs_;
};

}  // namespace

std::shared_ptr<const ChatEncoder> load_encoder(const std::filesystem::path& model_folder,
                                                std::string_view model_type) {
  const auto is_shipped = [&](const Encoding& encoding) { return is_listed(model_folder / encoding.file); };
  const auto* found = std::ranges::find(kEncodings, model_type, &Encoding::model_type);
  if (found == kEncodings.end()) found = std::ranges::find_if(kEncodings, is_shipped);
  return found == kEncodings.end() ? nullptr : std::make_shared<const Encoder>(model_folder, *found);
}

}  // namespace cleave::chat::deepseek
