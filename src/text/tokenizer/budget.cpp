#include "text/tokenizer/budget.hpp"

#include "base/error.hpp"

namespace cleave::tokenizer {
namespace {

// NFKC can make a text 11 times as long, and ByteLevel then doubles it.
constexpr std::size_t kGrowthPerByte = 32;
constexpr std::size_t kFreeGrowthBytes = (std::size_t{1} << 20) / kLimitDivisor;
constexpr double kSecondsPerByte = 10e-6;
constexpr double kFreeSeconds = 2.0 / kLimitDivisor;

}  // namespace

Budget::Budget(std::size_t text_bytes)
    : growth_left_bytes_(kFreeGrowthBytes + kGrowthPerByte * text_bytes),
      seconds_(kFreeSeconds + kSecondsPerByte * static_cast<double>(text_bytes)) {}

void Budget::grow(std::size_t from_bytes, std::size_t to_bytes) {
  if (to_bytes <= from_bytes) return;
  if (to_bytes - from_bytes > growth_left_bytes_) {
    throw Error("the tokenizer's steps make a text more than {} times as long", kGrowthPerByte);
  }
  growth_left_bytes_ -= to_bytes - from_bytes;
}

bool Budget::is_out_of_time() {
  if (!deadline_) deadline_.emplace(seconds_);
  return deadline_->has_passed();
}

void Budget::check_time() {
  if (is_out_of_time()) throw Error("the tokenizer takes too long for the length of this text");
}

}  // namespace cleave::tokenizer
