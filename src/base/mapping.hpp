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
/// A part of a private mapping, whose pages go back to the system when it goes, although the rest lives on.
Mapping part_of(Mapping whole, std::int64_t offset, std::int64_t bytes);

}  // namespace cleave::inline base
