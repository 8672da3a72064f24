#pragma once

#include <algorithm>
#include <cstdint>

#include "base/error.hpp"

namespace cleave::grammar {

/// Bounds the time and memory that a client's grammar can take, by counting work and not by a clock. A unit
/// is about one hash table lookup. Overspending throws `message`.
class Budget {
 public:
  Budget(std::int64_t units, const char* message) : left_(units), capacity_(units), message_(message) {}

  void spend(std::int64_t units) {
    left_ -= units;
    if (left_ < 0) throw Error("{}", message_);
  }
  void refill(std::int64_t units) { left_ = std::min(left_ + units, capacity_); }

 private:
  std::int64_t left_;
  std::int64_t capacity_;
  const char* message_;
};

}  // namespace cleave::grammar
