#pragma once

#include <functional>
#include <set>

namespace cleave::bench {

/// Forks of this process, which must have no other threads or children. They do not outlive their owner.
class ForkedRanks {
 public:
  ForkedRanks() = default;
  ForkedRanks(const ForkedRanks&) = delete;
  ForkedRanks& operator=(const ForkedRanks&) = delete;
  ~ForkedRanks();

  void start(const std::function<void()>& body);
  /// Waits until any of them ends. Throws unless it succeeded.
  void await_success_of_one();

 private:
  std::set<int> pids_;
};

}  // namespace cleave::bench
