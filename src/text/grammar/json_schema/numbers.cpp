#include "text/grammar/json_schema/numbers.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <tuple>

namespace cleave::grammar {
namespace {

constexpr int kDoubleDigits = 15;
// Caps on the digits, so that a model cannot generate them forever. A bound that needs more raises them.
constexpr int kWholeDigits = 19;
constexpr int kFractionDigits = 20;
constexpr int kAffordableStates = 15'000;

int sign_of(std::int64_t difference) { return (difference > 0) - (difference < 0); }

std::string fixed_notation(double value) {
  std::array<char, 400> text{};
  const auto written = value == std::trunc(value)
                           ? std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed, 0)
                           : std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed);
  return {text.data(), written.ptr};
}

/// Whether a < b, or `tie` if they are equal.
bool is_less(const Decimal& a, const Decimal& b, bool tie) {
  if (a.is_negative != b.is_negative) return a.is_negative;
  const auto order =
      std::tuple(a.whole.size(), a.whole, a.fraction) <=> std::tuple(b.whole.size(), b.whole, b.fraction);
  return std::is_eq(order) ? tie : std::is_lt(order) != a.is_negative;
}

/// A DFA state: all that the limits depend on in the characters read so far.
struct Prefix {
  bool is_negative = false;
  bool has_point = false;
  int digits = 0;              // on this side of the point
  int significant = 0;         // counted up to one more than kDoubleDigits
  std::array<int, 2> order{};  // -1, 0 or 1: how those digits compare with each bound's
  int zeros = 0;               // at the end, up to as many as the divisor has
  std::int64_t remainder = 0;  // of the digits before those zeros
  auto operator<=>(const Prefix&) const = default;
};

/// The transition function that `explore` turns into the DFA of `numbers_within`.
class NumberTransitions {
 public:
  NumberTransitions(const NumberLimits& limits, bool only_integers) : only_integers_(only_integers) {
    bounds_ = {limits.lower ? &*limits.lower : nullptr, limits.upper ? &*limits.upper : nullptr};
    if (limits.multiple_of) set_divisor(*limits.multiple_of);
    for (const Bound* bound : bounds_) {
      if (bound == nullptr) continue;
      whole_digits_ = std::max(whole_digits_, static_cast<int>(bound->value.whole.size()) + 1);
      if (has_divisor_) continue;
      fraction_digits_ = std::max(fraction_digits_, static_cast<int>(bound->value.fraction.size()) + 1);
    }
  }

  Prefix start() const { return {.zeros = divisor_zeros_}; }

  template <typename Go>
  bool operator()(const Prefix& prefix, const Go& go) const {
    if (prefix == start()) go('-', '-', {.is_negative = true, .zeros = divisor_zeros_});
    const bool may_have_fraction = !only_integers_ && (divisor_decimals_ > 0 || is_divisible(prefix));
    if (may_have_fraction && !prefix.has_point && prefix.digits > 0) go('.', '.', with_point(prefix));
    for (int digit = 0; digit <= 9; ++digit) {
      if (allows(prefix, digit)) go('0' + digit, '0' + digit, with_digit(prefix, digit));
    }
    return prefix.digits > 0 && accepts(prefix.has_point ? prefix : with_point(prefix));
  }

 private:
  void set_divisor(const Decimal& divisor) {
    std::string digits = divisor.whole + divisor.fraction;
    for (; digits.back() == '0'; digits.pop_back()) ++divisor_zeros_;
    digits.erase(0, digits.find_first_not_of('0'));
    if (digits.size() > 9) throw Error("the divisor has too many significant digits");
    divisor_ = std::stoll(digits);
    divisor_decimals_ = static_cast<int>(divisor.fraction.size());
    fraction_digits_ = std::max(divisor_decimals_, 1);
    has_divisor_ = true;
    // Each further digit takes a state for every remainder.
    const std::int64_t affordable = kAffordableStates / (divisor_ * (divisor_zeros_ + 1));
    whole_digits_ =
        static_cast<int>(divisor.whole.size() + std::clamp<std::int64_t>(affordable, 2, kWholeDigits - 1));
  }

  bool allows(const Prefix& prefix, int digit) const {
    if (prefix.has_point) {
      const bool is_too_fine = has_divisor_ && prefix.digits >= divisor_decimals_ && digit != 0;
      return prefix.digits < fraction_digits_ && prefix.significant < kDoubleDigits && !is_too_fine;
    }
    if (prefix.digits == 1 && prefix.significant == 0) return false;  // a leading zero
    const Bound* outer = bounds_[prefix.is_negative ? 0 : 1];
    return prefix.digits < (outer != nullptr ? std::ssize(outer->value.whole) : whole_digits_);
  }

  Prefix with_digit(Prefix prefix, int digit) const {
    for (int side = 0; side < 2; ++side) {
      if (bounds_[side] == nullptr || prefix.order[side] != 0) continue;
      const std::string& theirs =
          prefix.has_point ? bounds_[side]->value.fraction : bounds_[side]->value.whole;
      prefix.order[side] =
          sign_of(digit - (prefix.digits < std::ssize(theirs) ? theirs[prefix.digits] - '0' : 0));
    }
    if (!prefix.has_point || prefix.digits < divisor_decimals_) divide(prefix, digit);
    if (digit != 0 || prefix.significant > 0) {
      prefix.significant = std::min(prefix.significant + 1, kDoubleDigits + 1);
    }
    ++prefix.digits;
    return prefix;
  }

  void divide(Prefix& prefix, int digit) const {
    if (digit == 0 && prefix.zeros < divisor_zeros_) {
      ++prefix.zeros;
      return;
    }
    for (; digit != 0 && prefix.zeros > 0; --prefix.zeros)
      prefix.remainder = prefix.remainder * 10 % divisor_;
    prefix.remainder = (prefix.remainder * 10 + digit) % divisor_;
  }

  /// The point fixes the length of the whole part, which takes precedence over its digits in a comparison.
  Prefix with_point(Prefix prefix) const {
    for (int side = 0; side < 2; ++side) {
      if (bounds_[side] == nullptr) continue;
      const int longer = sign_of(prefix.digits - std::ssize(bounds_[side]->value.whole));
      if (longer != 0) prefix.order[side] = longer;
    }
    prefix.has_point = true;
    prefix.digits = 0;
    return prefix;
  }

  bool accepts(Prefix prefix) const {
    if (prefix.is_negative && prefix.significant == 0) return false;
    for (int side = 0; side < 2; ++side) {
      if (bounds_[side] == nullptr) continue;
      const auto& [value, is_exclusive] = *bounds_[side];
      int order = prefix.order[side];
      if (order == 0 && prefix.digits < std::ssize(value.fraction)) order = -1;
      if (prefix.is_negative != value.is_negative) order = 1;
      if (prefix.is_negative) order = -order;
      if (order == 0 ? is_exclusive : (order < 0) == (side == 0)) return false;
    }
    for (int decimals = prefix.digits; decimals < divisor_decimals_; ++decimals) divide(prefix, 0);
    return is_divisible(prefix);
  }

  bool is_divisible(const Prefix& prefix) const {
    return prefix.remainder == 0 && prefix.zeros == divisor_zeros_;
  }

  bool only_integers_;
  std::array<const Bound*, 2> bounds_{};  // lower, upper
  int whole_digits_ = kWholeDigits;
  int fraction_digits_ = kFractionDigits;
  // The divisor is divisor_ × 10 ^ (divisor_zeros_ - divisor_decimals_).
  bool has_divisor_ = false;
  std::int64_t divisor_ = 1;
  int divisor_zeros_ = 0;
  int divisor_decimals_ = 0;
};

}  // namespace

Decimal::Decimal(std::string_view text) : is_negative(text.starts_with('-')) {
  text.remove_prefix(is_negative ? 1 : 0);
  const std::size_t point = text.find('.');
  whole = text.substr(0, point);
  if (point != std::string_view::npos) fraction = text.substr(point + 1);
  fraction.erase(fraction.find_last_not_of('0') + 1);
  if (whole == "0" && fraction.empty()) is_negative = false;
}

Decimal::Decimal(double value) : Decimal(fixed_notation(value)) {}

std::string Decimal::text() const {
  return fmt::format("{}{}{}{}", is_negative ? "-" : "", whole, fraction.empty() ? "" : ".", fraction);
}

void NumberLimits::raise_lower(const Bound& bound) {
  if (!lower || is_less(lower->value, bound.value, bound.is_exclusive)) lower = bound;
}

void NumberLimits::reduce_upper(const Bound& bound) {
  if (!upper || is_less(bound.value, upper->value, bound.is_exclusive)) upper = bound;
}

Dfa numbers_within(const NumberLimits& limits, bool only_integers, Budget& budget) {
  const NumberTransitions transitions(limits, only_integers);
  return simplify(explore(transitions.start(), budget, transitions), budget);
}

}  // namespace cleave::grammar
