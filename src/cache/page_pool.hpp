#pragma once

#include <vector>

namespace cleave {

/// Hands out the numbers of KV pages. Freed pages go out again first, so memory is touched only as far as
/// the load has ever needed.
class PagePool {
 public:
  explicit PagePool(int capacity) : capacity_(capacity) {}

  int capacity() const { return capacity_; }
  int free_pages() const { return capacity_ - first_untouched_ + static_cast<int>(freed_.size()); }

  /// Lengthens a sequence's page table to hold `tokens`, or returns false and leaves it as it was.
  bool reserve(std::vector<int>& pages, int tokens);
  void release(std::vector<int>& pages);

 private:
  int capacity_;
  int first_untouched_ = 0;
  std::vector<int> freed_;
};

}  // namespace cleave
