#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace cleave::inline base {

/// Page-aligned memory that starts as zeros and costs nothing until it is touched. Copies share it.
using Mapping = std::shared_ptr<std::byte>;

/// Asks for huge pages where the size allows.
Mapping map_private(std::int64_t bytes);
/// Of a file, or without one, shared with the processes that this one forks.
Mapping map_shared(std::int64_t bytes, int descriptor = -1);

}  // namespace cleave::inline base
