#include "text/jinja/runtime.hpp"

#include "base/error.hpp"
#include "text/jinja/limits.hpp"

namespace cleave::jinja {

Runtime::Frame::Frame(Runtime& runtime, int line) : runtime_(runtime) {
  runtime.line_ = line;
  runtime.check_limits();
  if (runtime.depth_ == kMaxRenderDepth) throw Error("macros recurse too deeply");
  ++runtime.depth_;
}

Runtime::Runtime() : deadline_(kMaxRenderSeconds) {}

void Runtime::account_for(const Value& result) {
  result.charge_to(live_bytes_);
  check_limits();
}

void Runtime::reserve(std::size_t bytes) {
  live_bytes_ += bytes;
  check_limits();
}

void Runtime::check_limits() {
  if (live_bytes_ > kMaxLiveBytes) throw Error("rendering needs more than {} MiB", kMaxLiveBytes >> 20);
  if (deadline_.has_passed()) throw Error("rendering takes more than {} s", kMaxRenderSeconds);
}

}  // namespace cleave::jinja
