#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <CLI/CLI.hpp>

#include "base/byte_size.hpp"
#include "base/error.hpp"

// The ways to declare a flag. Its help text and default also make its row in docs/commands.md, through
// tools/flag_reference.py. Where the default is a rule and not a value, `default_str` describes it.
namespace cleave::cli {

constexpr int kMaxThreads = 4096;
constexpr int kMaxTokens = 1 << 24;

/// Like CLI::Range, but it refuses NaN and has a plainer message.
inline CLI::Validator between(double min, double max) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    if (CLI::detail::lexical_cast(text, value) && value >= min && value <= max) return std::string();
    return fmt::format("'{}' is not a number from {} to {}", text, min, max);
  };
  return {check, ""};
}

template <typename Number>
CLI::Option* add_number(CLI::App& app, const std::string& name, Number& number, double min, double max,
                        const std::string& help) {
  return app.add_option(name, number, help)->check(between(min, max))->capture_default_str();
}

/// A flag whose text goes to `read`, which may refuse it with an Error.
inline CLI::Option* add_parsed(CLI::App& app, const std::string& name, const std::string& type,
                               const std::string& help, const std::function<void(const std::string&)>& read) {
  const auto read_or_refuse = [name, read](const std::string& text) {
    try {
      read(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return app.add_option_function<std::string>(name, read_or_refuse, help)->type_name(type);
}

inline CLI::Option* add_size(CLI::App& app, const std::string& name, std::int64_t& bytes,
                             const std::string& help) {
  return add_parsed(app, name, "SIZE", help,
                    [&bytes](const std::string& text) { bytes = parse_byte_size(text); });
}

template <typename Value>
using Choices = std::vector<std::pair<std::string, Value>>;

/// A flag that takes one of the names in `choices`. Its default is the first name for the current `value`.
template <typename Value>
CLI::Option* add_choice(CLI::App& app, const std::string& name, Value& value,
                        const Choices<std::type_identity_t<Value>>& choices, const std::string& help) {
  using Choice = std::pair<std::string, Value>;
  const std::string names = CLI::detail::join(choices, std::mem_fn(&Choice::first), "|");
  CLI::Option* option = add_parsed(app, name, names, help, [=, &value](const std::string& text) {
    const auto chosen = std::ranges::find(choices, text, &Choice::first);
    if (chosen == choices.end()) throw Error("'{}' is not one of {}", text, names);
    value = chosen->second;
  });
  const auto current = std::ranges::find(choices, value, &Choice::second);
  return option->default_str(current == choices.end() ? "" : current->first);
}

inline void add_json_flag(CLI::App& app, bool& as_json) {
  app.add_flag("--json", as_json, "Prints the figures as one JSON object.");
}

/// False too if the command has no such flag.
inline bool was_given(const CLI::App& command, const std::string& flag) {
  const CLI::Option* option = command.get_option_no_throw(flag);
  return option != nullptr && option->count() > 0;
}

}  // namespace cleave::cli
