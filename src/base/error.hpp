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

/// The message for users of any exception, a failed allocation included.
std::string describe_failure(const std::exception& error);

[[noreturn]] void report_bug(const char* expectation, const std::source_location& where);

/// Guards against our own bugs, in release builds too. Bad input is an Error instead.
inline void expect(bool holds, const char* expectation,
                   const std::source_location& where = std::source_location::current()) {
  if (!holds) [[unlikely]] {
    report_bug(expectation, where);
  }
}

}  // namespace cleave::inline base
