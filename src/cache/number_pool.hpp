#pragma once

#include <vector>

namespace cleave::cache {

/// Hands out the numbers of pages or of state slots. Freed ones go out again first, so memory is touched only
/// as far as the load has ever needed.
class NumberPool {
 public:
  explicit NumberPool(int capacity) : capacity_(capacity) {}

  int available() const { return capacity_ - first_untouched_ + static_cast<int>(freed_.size()); }

  /// One must be available.
  int take() {
    if (freed_.empty()) return first_untouched_++;
    const int number = freed_.back();
    freed_.pop_back();
    return number;
  }

  void give_back(int number) { freed_.push_back(number); }

 private:
  int capacity_;
  int first_untouched_ = 0;
  std::vector<int> freed_;
};

}  // namespace cleave::cache
