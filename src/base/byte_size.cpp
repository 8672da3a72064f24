#include "base/byte_size.hpp"

#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.hpp"

namespace cleave::inline base {
namespace {

constexpr std::string_view kPrefixes = "KMGT";

std::optional<double> bytes_per_unit(std::string_view written) {
  std::string unit;
  for (const unsigned char c : written) {
    if (c != ' ') unit += static_cast<char>(std::toupper(c));
  }
  if (unit.empty() || unit == "B") return 1;
  const std::size_t prefix = kPrefixes.find(unit.front());
  if (prefix == std::string_view::npos) return std::nullopt;
  const std::string ending = unit.substr(1);
  if (ending.empty() || ending == "I" || ending == "IB") return std::pow(1024.0, prefix + 1);
  if (ending == "B") return std::pow(1000.0, prefix + 1);
  return std::nullopt;
}

}  // namespace

std::int64_t parse_byte_size(std::string_view text) {
  constexpr double kMaxBytes = 0x1p60;
  const char* const end = std::to_address(text.end());
  double number = 0;
  const auto [rest, failure] =
      std::from_chars(std::to_address(text.begin()), end, number, std::chars_format::fixed);
  const double bytes = number * bytes_per_unit({rest, end}).value_or(0);
  if (failure == std::errc{} && bytes >= 1 && bytes <= kMaxBytes) return std::llround(bytes);
  throw Error("'{}' is not a size; write a number of bytes, or one like 64M or 4GiB", text);
}

std::string format_byte_size(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t prefix = 0;
  for (; amount >= 1024 && prefix + 1 < kPrefixes.size(); ++prefix) amount /= 1024;
  return fmt::format("{:.1f} {}iB", amount, kPrefixes[prefix]);
}

}  // namespace cleave::inline base
