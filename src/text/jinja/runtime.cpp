#include "text/jinja/runtime.hpp"

#include <ctime>

#include "base/error.hpp"
#include "text/jinja/limits.hpp"

namespace cleave::jinja {
namespace {

// Work is a rough count of bytes touched. It only decides how often the clock, a system call, is read.
constexpr std::size_t kWorkPerStep = 256;
constexpr std::size_t kWorkPerClockRead = std::size_t{1} << 22;

double thread_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

}  // namespace

Runtime::Step::Step(Runtime& runtime, int line) : runtime_(runtime) {
  runtime.line_ = line;
  runtime.spend(kWorkPerStep);
  if (runtime.depth_ == kMaxRenderDepth) throw Error("macros recurse too deeply");
  ++runtime.depth_;
}

Runtime::Runtime() : deadline_seconds_(thread_seconds() + kMaxRenderSeconds) {}

void Runtime::account_for(const Value& result) {
  result.count_in(live_bytes_);
  spend(kWorkPerStep + result.weight());
}

void Runtime::reserve(std::size_t bytes) {
  live_bytes_ += bytes;
  spend(bytes);
}

void Runtime::spend(std::size_t work) {
  if (live_bytes_ > kMaxLiveBytes) throw Error("rendering needs more than {} MiB", kMaxLiveBytes >> 20);
  work_since_clock_read_ += work;
  if (work_since_clock_read_ < kWorkPerClockRead) return;
  work_since_clock_read_ = 0;
  if (thread_seconds() > deadline_seconds_) throw Error("rendering takes more than {} s", kMaxRenderSeconds);
}

}  // namespace cleave::jinja
