#include "cli/prefill_bar.hpp"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <string>
#include <utility>

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

namespace cleave::cli {
namespace {

constexpr std::chrono::seconds kQuietTime{1};
constexpr int kBarColumns = 20;

/// A line that fills the terminal's width may wrap, and could then not be erased.
std::size_t usable_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

}  // namespace

PrefillBar::PrefillBar(int prompt_tokens, bool is_terminal, Clock::time_point now)
    : prompt_tokens_(prompt_tokens), is_enabled_(is_terminal), next_draw_(now + kQuietTime) {}

void PrefillBar::record(const GenerationUpdate& update, Clock::time_point now) {
  if (!update.prefilled_tokens) return erase();
  countdown_.record(static_cast<double>(*update.prefilled_tokens) / prompt_tokens_, now);
}

void PrefillBar::draw(Clock::time_point now) {
  if (!is_enabled_ || now < next_draw_) return;
  next_draw_ = now + kInterval;
  const double done = countdown_.done();
  std::string line = fmt::format("[{:{}}] {}% of {} prompt tokens",
                                 std::string(static_cast<std::size_t>(done * kBarColumns), '#'), kBarColumns,
                                 static_cast<int>(100 * done), prompt_tokens_);
  if (const auto left = countdown_.seconds_left(now)) {
    line += *left < 120 ? fmt::format(", {} s left", std::ceil(*left))
                        : fmt::format(", {} min left", std::round(*left / 60));
  }
  drawn_columns_ = std::min(std::max(drawn_columns_, line.size()), usable_columns());
  line.resize(drawn_columns_, ' ');
  std::cerr << '\r' + line;
}

void PrefillBar::erase() {
  is_enabled_ = false;
  if (drawn_columns_ > 0) std::cerr << '\r' + std::string(std::exchange(drawn_columns_, 0), ' ') + '\r';
}

}  // namespace cleave::cli
