#pragma once

#include <algorithm>
#include <span>

namespace cleave::inline base {

/// Fills `largest` with the indices of the largest values, largest first. Ties go to the lower index, and the
/// indices are distinct even among NaNs. An insertion sort, for when few are kept.
inline void top_k_indices(std::span<const float> values, std::span<int> largest) {
  const int kept = static_cast<int>(largest.size());
  for (int index = 0; index < std::ssize(values); ++index) {
    int place = std::min(index, kept);
    for (; place > 0 && values[index] > values[largest[place - 1]]; --place) {
      if (place < kept) largest[place] = largest[place - 1];
    }
    if (place < kept) largest[place] = index;
  }
}

}  // namespace cleave::inline base
