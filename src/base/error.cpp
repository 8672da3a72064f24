#include "base/error.hpp"

#include <cerrno>
#include <filesystem>
#include <system_error>

namespace cleave {

std::string errno_text() { return std::generic_category().message(errno); }

void report_bug(const char* expectation, const std::source_location& where) {
  throw std::logic_error(fmt::format("internal error at {}:{}: expected {}",
                                     std::filesystem::path(where.file_name()).filename().string(),
                                     where.line(), expectation));
}

}  // namespace cleave
