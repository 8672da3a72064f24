#include "checkpoint/hub/progress.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/byte_size.hpp"

namespace cleave::hub {
namespace {

using namespace std::chrono_literals;

bool can_redraw_a_line() {
  const char* const kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::int64_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::string label, std::int64_t done_bytes, std::int64_t total_bytes)
    : label_(std::move(label)),
      first_bytes_(done_bytes),
      shown_bytes_(done_bytes),
      done_bytes_(done_bytes),
      total_bytes_(total_bytes),
      on_terminal_(can_redraw_a_line()) {
  show();
}

Progress::~Progress() {
  if (on_terminal_) std::fputc('\n', stderr);
}

void Progress::advance(std::int64_t bytes) {
  done_bytes_ += bytes;
  if (is_due()) show();
}

bool Progress::is_due() const {
  if (done_bytes_ == shown_bytes_) return false;
  if (done_bytes_ == total_bytes_) return true;
  const auto silence = Clock::now() - shown_;
  if (on_terminal_) return silence >= 100ms;
  return silence >= (done_bytes_ - shown_bytes_ >= total_bytes_ / 10 ? 5s : 60s);
}

std::string Progress::figures() const {
  std::string text =
      fmt::format("{:3}% of {}", done_bytes_ * 100 / total_bytes_, format_byte_size(total_bytes_));
  const double seconds = std::chrono::duration<double>(Clock::now() - started_).count();
  if (done_bytes_ == first_bytes_ || seconds <= 0) return text;
  const double bytes_per_second = static_cast<double>(done_bytes_ - first_bytes_) / seconds;
  text += fmt::format(", {}/s", format_byte_size(static_cast<std::int64_t>(bytes_per_second)));
  if (done_bytes_ == total_bytes_) return text;
  const auto left =
      static_cast<std::int64_t>(static_cast<double>(total_bytes_ - done_bytes_) / bytes_per_second);
  return text + fmt::format(", {}:{:02} left", left / 60, left % 60);
}

void Progress::show() {
  shown_ = Clock::now();
  shown_bytes_ = done_bytes_;
  if (!on_terminal_) {
    std::fputs(fmt::format("{}: {}\n", label_, figures()).c_str(), stderr);
    return;
  }
  // A line that wraps cannot be redrawn, so the bar takes only the room that is left.
  constexpr std::int64_t kFigureColumns = 46;
  const std::int64_t columns = terminal_columns() - 1;
  const std::int64_t width = std::clamp<std::int64_t>(columns - std::ssize(label_) - kFigureColumns, 0, 40);
  const std::string filled(width * done_bytes_ / total_bytes_, '#');
  const std::string bar = width > 0 ? fmt::format(" [{:-<{}}]", filled, width) : "";
  const std::string line = fmt::format("{}{} {}", label_, bar, figures());
  std::fputs(fmt::format("\r{}\033[K", line.substr(0, columns)).c_str(), stderr);
}

}  // namespace cleave::hub
