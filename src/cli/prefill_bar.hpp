#pragma once

#include <chrono>
#include <cstddef>

#include "engine/generation.hpp"
#include "server/monitor/countdown.hpp"

namespace cleave::cli {

/// Shows a long prompt's progress on the last line of standard error, if that is a terminal.
class PrefillBar {
 public:
  /// How often `draw` should be called.
  static constexpr std::chrono::milliseconds kInterval{250};

  PrefillBar(int prompt_tokens, bool is_terminal, Clock::time_point now);
  PrefillBar(const PrefillBar&) = delete;
  PrefillBar& operator=(const PrefillBar&) = delete;
  ~PrefillBar() { erase(); }

  /// Any update but one of progress erases the bar for good.
  void record(const GenerationUpdate& update, Clock::time_point now);
  void draw(Clock::time_point now);

 private:
  void erase();

  int prompt_tokens_;
  bool is_enabled_;
  Clock::time_point next_draw_;
  monitor::Countdown countdown_;
  std::size_t drawn_columns_ = 0;
};

}  // namespace cleave::cli
