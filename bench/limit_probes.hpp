#pragma once

#include <cstddef>
#include <cstdint>

namespace cleave {

/// Loops that do nothing but read, or multiply in registers, on one thread and one instruction set.
struct LimitProbes {
  /// Reads `bytes` as so many streams at once.
  void (*read)(const std::byte* memory, std::int64_t bytes, int streams, bool prefetches);
  // Each returns the operations that it did. A type with no instruction of its own is multiplied as float32.
  double (*float32)(int rounds);
  double (*bfloat16)(int rounds);
  double (*int8)(int rounds);
  double (*mxfp4)(int rounds);
};

}  // namespace cleave
