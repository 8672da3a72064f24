#pragma once

#include <source_location>
#include <stdexcept>
#include <string>
#include <utility>

#include <fmt/core.h>

namespace cleave::inline base {

/// A bad file, request, peer or host. The message is for users: it names the cause and the way out.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// The text of the current `errno`.
std::string errno_text();

/// A message for users from any exception, including a failed allocation or thread start.
std::string describe_failure(const std::exception& error);

[[noreturn]] void report_bug(const char* expectation, const std::source_location& where);

/// An assertion against our own bugs, which release builds keep. For bad input, throw an Error instead.
inline void expect(bool holds, const char* expectation,
                   const std::source_location& where = std::source_location::current()) {
  if (!holds) [[unlikely]] {
    report_bug(expectation, where);
  }
}

}  // namespace cleave::inline base
