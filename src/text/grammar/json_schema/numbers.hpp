#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/dfa.hpp"

namespace cleave::grammar {

/// A decimal number stored as its digits, so that 0.1 is exactly a tenth.
struct Decimal {
  /// Reads an integer, or a number with a point.
  explicit Decimal(std::string_view text);
  /// Takes the shortest digits that round-trip to `value`, or all the digits of a whole number.
  explicit Decimal(double value);

  /// The canonical form: equal numbers have equal texts.
  std::string text() const;

  bool is_negative = false;
  std::string whole;
  std::string fraction;  // without trailing zeros
};

struct Bound {
  Decimal value;
  bool is_exclusive = false;
};

struct NumberLimits {
  std::optional<Bound> lower;
  std::optional<Bound> upper;
  std::optional<Decimal> multiple_of;  // positive

  bool has_any() const { return lower || upper || multiple_of; }
  void raise_lower(const Bound& bound);
  void reduce_upper(const Bound& bound);
};

/// A DFA of the numbers within the limits, without an exponent. A number with a point has at most 15
/// significant digits, so that it is still within them when parsed as a double.
Dfa numbers_within(const NumberLimits& limits, bool only_integers, Budget& budget);

}  // namespace cleave::grammar
