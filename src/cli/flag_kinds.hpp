#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include "base/byte_size.hpp"
#include "base/error.hpp"

namespace cleave::cli {

constexpr int kMaxThreads = 4096;
constexpr int kMaxTokens = 1 << 24;

/// CLI::Range, but with a message that reads well and no way past it for a NaN.
inline CLI::Validator between(double least, double most) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    if (CLI::detail::lexical_cast(text, value) && value >= least && value <= most) return std::string();
    return fmt::format("'{}' is not a number from {} to {}", text, least, most);
  };
  return {check, ""};
}

/// An option whose text goes to `read`, which may refuse it with an Error.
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

inline void add_size(CLI::App& app, const std::string& name, std::int64_t& bytes, const std::string& help) {
  add_parsed(app, name, "SIZE", help, [&bytes](const std::string& text) { bytes = parse_byte_size(text); });
}

inline void add_choice(CLI::App& app, const std::string& name, const std::vector<std::string>& choices,
                       const std::string& help, const std::function<void(const std::string&)>& read) {
  const std::string listed = CLI::detail::join(choices, "|");
  add_parsed(app, name, listed, help, [=](const std::string& text) {
    if (std::ranges::count(choices, text) == 0) throw Error("'{}' is not one of {}", text, listed);
    read(text);
  });
}

}  // namespace cleave::cli
