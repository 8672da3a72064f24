#pragma once

#include <array>
#include <cstddef>

namespace cleave::inline base {

/// A replica has up to one step of each kind in flight. A step passes those of the kinds after its own.
enum class StepKind { decode, short_prefill, prefill };

inline constexpr std::array kStepKinds = {StepKind::decode, StepKind::short_prefill, StepKind::prefill};
inline constexpr std::array kStepKindNames = {"decode", "short prefill", "prefill"};

template <typename T>
class ByStepKind {
 public:
  T& operator[](StepKind kind) { return values_[static_cast<std::size_t>(kind)]; }
  const T& operator[](StepKind kind) const { return values_[static_cast<std::size_t>(kind)]; }

 private:
  std::array<T, kStepKinds.size()> values_{};
};

}  // namespace cleave::inline base
