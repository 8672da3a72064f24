#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace cleave::inline base {

/// Memory from mmap: page-aligned, zeroed, and backed only once it is touched. Copies share it.
using Mapping = std::shared_ptr<std::byte>;

/// Asks for huge pages where the size allows.
Mapping map_private(std::int64_t bytes);
/// Maps a file or, without a descriptor, anonymous memory that forked children share.
Mapping map_shared(std::int64_t bytes, int descriptor = -1);

}  // namespace cleave::inline base
