#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cleave::inline base {

constexpr std::int64_t kMiB = std::int64_t{1} << 20;
constexpr std::int64_t kGiB = std::int64_t{1} << 30;

/// Reads "4096", "64M", "1.5GiB" or "2 GB". K, M, G and T, alone or with "iB", are powers of 1024; with "B",
/// powers of 1000.
std::int64_t parse_byte_size(std::string_view text);

/// "512 B", "1.5 GiB".
std::string format_byte_size(std::int64_t bytes);

}  // namespace cleave::inline base
