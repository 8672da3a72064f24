#include "base/error.hpp"

#include <cerrno>
#include <filesystem>
#include <new>
#include <system_error>

namespace cleave::inline base {

std::string errno_text() { return std::generic_category().message(errno); }

std::string describe_failure(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  if (system != nullptr && system->code() == std::errc::resource_unavailable_try_again) {
    return "not enough memory or process ids to start a thread; lower --threads, or raise `ulimit`";
  }
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return "not enough memory; free some, or raise `ulimit -v`";
  }
  return error.what();
}

void report_bug(const char* expectation, const std::source_location& where) {
  throw std::logic_error(fmt::format("internal error at {}:{}: expected {}",
                                     std::filesystem::path(where.file_name()).filename().string(),
                                     where.line(), expectation));
}

}  // namespace cleave::inline base
