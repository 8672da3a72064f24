#pragma once

#include <string_view>
#include <utility>

#include <fmt/core.h>

/// Lines for the operator, on standard error. spdlog stays behind this header, as it is slow to compile.
namespace cleave::inline base::log {

enum class Level { info, warning };

void write(Level level, std::string_view line);

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace cleave::inline base::log
