#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace cleave::hub {

/// Shows a file's download on standard error: as a bar on a terminal, elsewhere as a line now and then.
class Progress {
 public:
  Progress(std::string label, std::int64_t done_bytes, std::int64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(std::int64_t bytes);

 private:
  using Clock = std::chrono::steady_clock;

  bool is_due() const;
  std::string figures() const;
  void show();

  std::string label_;
  std::int64_t first_bytes_;
  std::int64_t shown_bytes_;
  std::int64_t done_bytes_;
  std::int64_t total_bytes_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
  bool on_terminal_;
};

}  // namespace cleave::hub
