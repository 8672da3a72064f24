#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/engine.hpp"
#include "server/core/served_model.hpp"

// Talking to a ready engine from the terminal. Replies go to standard output, all else to standard error.
namespace cleave::cli {

struct ReplyOptions {
  std::optional<int> max_tokens;      // by default, the rest of the context
  std::optional<float> temperature;   // by default, the model's
  std::optional<std::uint64_t> seed;  // by default, a random one
  std::optional<std::string> system_prompt;
  std::optional<std::string> reasoning_effort;  // by default, no thinking
};

/// Throws if the model cannot chat with these options. It needs no engine, so it can precede a long load.
void check_reply_options(const core::ServedModel& model, const ReplyOptions& options);

/// Prints the model's reply to one message.
void generate_reply(Engine& engine, const core::ServedModel& model, const std::string& prompt,
                    const ReplyOptions& options);

/// Replies to each line of standard input, until it ends or reads /exit.
void chat_in_terminal(Engine& engine, const core::ServedModel& model, const ReplyOptions& options);

}  // namespace cleave::cli
