#include "cli/conversation.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <iostream>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "base/utf8.hpp"
#include "cli/prefill_bar.hpp"
#include "server/core/choice_decoder.hpp"
#include "server/core/prompt.hpp"
#include "server/core/sampling_fields.hpp"
#include "server/core/thinking_request.hpp"

namespace cleave::cli {
namespace {

/// Brings one request's output to the calling thread, and shows the prefill's progress until it comes.
/// Cancels the request if its output is left unread.
class Updates {
 public:
  Updates(Engine& engine, const GenerationRequest& request)
      : engine_(engine),
        id_(engine.submit(request,
                          [inbox = inbox_](GenerationUpdate update) {
                            const std::lock_guard lock(inbox->mutex);
                            inbox->updates.push_back(std::move(update));
                            inbox->arrived.notify_one();
                          })),
        bar_(static_cast<int>(request.prompt.size()), ::isatty(STDERR_FILENO) != 0, Clock::now()) {}
  Updates(const Updates&) = delete;
  Updates& operator=(const Updates&) = delete;
  ~Updates() {
    if (!finished_) engine_.cancel(id_);
  }

  GenerationUpdate next() {
    while (true) {
      std::optional<GenerationUpdate> update = take(PrefillBar::kInterval);
      if (update) bar_.record(*update, Clock::now());
      bar_.draw(Clock::now());
      if (!update || update->prefilled_tokens) continue;
      finished_ = update->finish != FinishReason::none;
      if (update->finish == FinishReason::error) throw Error("{}", update->error);
      return std::move(*update);
    }
  }

 private:
  struct Inbox {
    std::mutex mutex;
    std::condition_variable arrived;
    std::deque<GenerationUpdate> updates;
  };

  std::optional<GenerationUpdate> take(Clock::duration patience) {
    std::unique_lock lock(inbox_->mutex);
    if (!inbox_->arrived.wait_for(lock, patience, [this] { return !inbox_->updates.empty(); }))
      return std::nullopt;
    GenerationUpdate update = std::move(inbox_->updates.front());
    inbox_->updates.pop_front();
    return update;
  }

  Engine& engine_;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  RequestId id_;
  PrefillBar bar_;
  bool finished_ = false;
};

void notice(std::string_view text) { std::cerr << '[' << text << "]\n"; }

void print(std::string_view text) {
  if (!(std::cout << text << std::flush)) throw Error("cannot write to standard output");
}

/// Shows a reply's reasoning on standard error, as a model may think for minutes before its first word.
class ReasoningPrinter {
 public:
  void show(std::string_view text) {
    if (text.empty()) return;
    if (!std::exchange(is_open_, true)) notice("thinking");
    std::cerr << text;
  }

  void close() {
    if (!std::exchange(is_open_, false)) return;
    std::cerr << '\n';
    notice("end of thinking");
  }

 private:
  bool is_open_ = false;
};

/// One word after a slash. A path, or a sentence that begins with one, is a message.
bool is_chat_command(std::string_view line) {
  return line.starts_with('/') && line.find_first_of("/ ", 1) == std::string_view::npos;
}

OrderedJson message(const char* role, std::string_view content) {
  return {{"role", role}, {"content", replace_invalid_utf8(content)}};
}

OrderedJson template_variables(const core::ServedModel& model, const ReplyOptions& options) {
  OrderedJson variables = OrderedJson::object();
  core::ThinkingRequest{.effort = {options.reasoning_effort, "--reasoning-effort"}}.apply(model, variables);
  return variables;
}

/// A chat's turns so far, and the printing of each new reply.
class Conversation {
 public:
  Conversation(Engine& engine, const core::ServedModel& model, const ReplyOptions& options)
      : engine_(engine), model_(model), options_(options), limits_(engine.limits()) {
    check_reply_options(model, options);
  }

  /// Prints the reply. Returns false, and changes nothing, if even `question` alone overfills the context.
  bool ask(std::string_view question) {
    // Drops the oldest turns until the reply has a quarter of the context, or all that it may use.
    const int wanted = std::clamp(limits_.max_model_len / 4, 1, max_reply_tokens());
    std::size_t dropped = 0;
    core::Prompt prompt = prompt_for(question, dropped);
    while (room_after(prompt) < wanted && dropped < turns_.size()) prompt = prompt_for(question, ++dropped);
    if (room_after(prompt) < 1) return false;

    if (dropped > 0) {
      notice(fmt::format("the conversation is too long for the context of {} tokens; forgot its oldest {}",
                         limits_.max_model_len, dropped == 1 ? "turn" : fmt::format("{} turns", dropped)));
      turns_.erase(turns_.begin(), turns_.begin() + dropped);
    }
    turns_.push_back({std::string(question), print_reply(prompt)});
    return true;
  }

  void clear() { turns_.clear(); }

  std::string too_long() const {
    return fmt::format(
        "the message is too long for the context of {} tokens; shorten it, or raise --max-model-len",
        limits_.max_model_len);
  }

 private:
  struct Turn {
    std::string question;
    std::string reply;
  };

  core::Prompt prompt_for(std::string_view question, std::size_t first_turn) const {
    chat::Chat chat;
    OrderedJson& messages = chat.messages;
    if (options_.system_prompt) messages.push_back(message("system", *options_.system_prompt));
    for (std::size_t i = first_turn; i < turns_.size(); ++i) {
      messages.push_back(message("user", turns_[i].question));
      messages.push_back(message("assistant", turns_[i].reply));
    }
    messages.push_back(message("user", question));
    chat.variables = template_variables(model_, options_);
    core::Prompt prompt = core::chat_prompt(model_, chat);
    core::check_within_vocabulary(prompt, limits_.vocab_size);
    if (prompt.tokens.empty()) throw Error("the chat template makes an empty prompt of this message");
    return prompt;
  }

  int max_reply_tokens() const {
    return options_.max_tokens.value_or(model_.max_new_tokens.value_or(core::kNoLimit));
  }

  int room_after(const core::Prompt& prompt) const {
    return limits_.max_model_len - static_cast<int>(prompt.tokens.size());
  }

  GenerationRequest request_for(const core::Prompt& prompt) const {
    GenerationRequest request{.prompt = prompt.tokens,
                              .max_tokens = std::min(max_reply_tokens(), room_after(prompt)),
                              .stop_tokens = model_.stop_tokens_below(limits_.vocab_size),
                              .sampling = model_.sampling_defaults,
                              .preamble_tokens = prompt.preamble_tokens};
    SamplingOptions& sampling = request.sampling;
    sampling.temperature = core::effective_temperature(options_.temperature.value_or(sampling.temperature));
    sampling.top_k = std::min(sampling.top_k, limits_.vocab_size);
    sampling.seed = options_.seed.value_or(core::random_seed());
    return request;
  }

  std::string print_reply(const core::Prompt& prompt) {
    const GenerationRequest request = request_for(prompt);
    const core::TextOptions text{.stop_tokens = request.stop_tokens,
                                 .reply_format = {.reasoning = prompt.reasoning}};
    core::ChoiceDecoder decoder(model_, prompt, text);
    Updates updates(engine_, request);
    ReasoningPrinter reasoning;
    std::string content;
    FinishReason finish = FinishReason::none;
    while (finish == FinishReason::none) {
      const core::ChoiceDelta delta = decoder.push(updates.next());
      finish = delta.finish;
      reasoning.show(delta.reply.reasoning);
      if (!delta.reply.content.empty() || finish != FinishReason::none) reasoning.close();
      print(delta.reply.content);
      content += delta.reply.content;
    }
    print("\n");
    if (finish == FinishReason::length && request.max_tokens != max_reply_tokens()) {
      notice(fmt::format("the reply was cut where the context of {} tokens ends", limits_.max_model_len));
    }
    return content;
  }

  Engine& engine_;
  const core::ServedModel& model_;
  const ReplyOptions& options_;
  EngineLimits limits_;
  std::vector<Turn> turns_;
};

}  // namespace

void check_reply_options(const core::ServedModel& model, const ReplyOptions& options) {
  model.require_tokenizer();
  model.require_chat_encoder();
  template_variables(model, options);
}

void generate_reply(Engine& engine, const core::ServedModel& model, const std::string& prompt,
                    const ReplyOptions& options) {
  Conversation conversation(engine, model, options);
  if (!conversation.ask(prompt)) throw Error("{}", conversation.too_long());
}

void chat_in_terminal(Engine& engine, const core::ServedModel& model, const ReplyOptions& options) {
  constexpr std::string_view kChatCommands = "/clear starts afresh; /exit or Ctrl-D ends";
  Conversation conversation(engine, model, options);
  const bool interactive = ::isatty(STDIN_FILENO) != 0;
  if (interactive) notice(fmt::format("{}: {}", model.name, kChatCommands));
  while (true) {
    if (interactive) std::cerr << "> ";
    std::string line;
    if (!std::getline(std::cin, line)) break;
    const std::string_view input = trimmed(line);
    if (input == "/exit") return;
    if (input == "/clear") {
      conversation.clear();
      notice("the conversation is cleared");
    } else if (is_chat_command(input)) {
      notice(kChatCommands);
    } else if (!input.empty() && !conversation.ask(input)) {
      notice(conversation.too_long());
    }
  }
  if (interactive) std::cerr << '\n';  // Ctrl-D leaves the cursor after the prompt
}

}  // namespace cleave::cli
