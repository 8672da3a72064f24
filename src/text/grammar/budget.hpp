#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>

#include "base/error.hpp"

namespace cleave::grammar {

/// The work takes longer than its caller's thread can spare. It is no Error, as nothing is wrong with the
/// grammar, and no fallback may catch it.
struct NotQuick : std::exception {};

/// Bounds the time and memory that a client's grammar can take, by counting work and not by a clock. A unit
/// is about one hash table lookup. Overspending throws `message`.
class Budget {
 public:
  Budget(std::int64_t units, const char* message) : left_(units), capacity_(units), message_(message) {}

  void spend(std::int64_t units) {
    left_ -= units;
    spent_ += units;
    if (left_ < floor_) throw_overspent();
  }
  std::int64_t spent() const { return spent_; }
  /// Makes it throw NotQuick once `units` more are spent.
  void hurry(std::int64_t units) { floor_ = left_ - units; }
  void refill(std::int64_t units) { left_ = std::min(left_ + units, capacity_); }

 private:
  [[noreturn]] void throw_overspent() const {
    if (floor_ > 0) throw NotQuick();
    throw Error("{}", message_);
  }

  std::int64_t left_;
  std::int64_t spent_ = 0;
  std::int64_t floor_ = 0;
  std::int64_t capacity_;
  const char* message_;
};

}  // namespace cleave::grammar
