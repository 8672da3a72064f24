#include "text/jinja/operators.hpp"

#include <algorithm>
#include <cmath>
#include <compare>
#include <list>
#include <numeric>

#include "base/error.hpp"
#include "text/jinja/access.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"

namespace cleave::jinja {
namespace {

[[noreturn]] void refuse_operands(std::string_view verb, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  throw Error("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

bool are_integral(const Value& left, const Value& right) { return left.is_integral() && right.is_integral(); }

bool is_list_or_tuple(const Value& value) { return value.is(Kind::list) || value.is(Kind::tuple); }

/// Python's integers never overflow. Ours are refused well before they would.
void check_integer_range(double estimate) {
  if (!(std::abs(estimate) < 0x1p120)) throw Error("{} is out of the range of integers", estimate);
}

template <typename Operation>
Value calculate(std::string_view verb, const Value& left, const Value& right, Operation operation) {
  if (!left.is_number() || !right.is_number()) refuse_operands(verb, left, right);
  const double result = operation(left.as_number(), right.as_number());
  if (!are_integral(left, right)) return result;
  check_integer_range(result);
  return operation(left.as_integer(), right.as_integer());
}

Value subtract(const Value& left, const Value& right) {
  return calculate("subtract", left, right, [](auto a, auto b) { return a - b; });
}

Value repeat(const Value& sequence, std::int64_t count) {
  if (sequence.is_string()) return {repeated(sequence.as_string(), count), sequence.kind()};
  const Items& items = sequence.as_items();
  const std::size_t total = items.size() * std::max<std::int64_t>(count, 0);
  check_item_count(total);
  Items result;
  while (result.size() < total) result.insert(result.end(), items.begin(), items.end());
  return {std::move(result), sequence.kind()};
}

Value multiply(const Value& left, const Value& right) {
  const auto can_repeat = [](const Value& value) { return value.is_string() || is_list_or_tuple(value); };
  if (can_repeat(left) && right.is_integral()) return repeat(left, right.as_index());
  if (can_repeat(right) && left.is_integral()) return repeat(right, left.as_index());
  return calculate("multiply", left, right, [](auto a, auto b) { return a * b; });
}

void check_division(const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) refuse_operands("divide", left, right);
  if (!right.is_true()) throw Error("division by zero");
}

Value divide(const Value& left, const Value& right) {
  check_division(left, right);
  return left.as_number() / right.as_number();
}

/// The remainder takes the sign of the divisor.
template <typename Number>
Number floored_remainder(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

Value floor_divide(const Value& left, const Value& right) {
  check_division(left, right);
  const Value multiple = subtract(left, modulo(left, right));
  if (are_integral(left, right)) return multiple.as_integer() / right.as_integer();
  return std::copysign(std::round(multiple.as_number() / right.as_number()),
                       left.as_number() / right.as_number());
}

Value power(const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) refuse_operands("take the power of", left, right);
  const double estimate = std::pow(left.as_number(), right.as_number());
  if (!std::isfinite(estimate)) throw Error("a power is not a finite number");
  if (!are_integral(left, right) || right.as_integer() < 0) return estimate;
  check_integer_range(estimate);
  if (std::abs(estimate) <= 1) return truncated(estimate);
  Integer result = 1;
  for (Integer i = 0; i < right.as_integer(); ++i) result *= left.as_integer();
  return result;
}

std::partial_ordering compare(const Value& left, const Value& right);

/// Python orders only items that differ. Nested lists skip the `==`, which would reread them at every level.
std::partial_ordering compare_items(const Value& left, const Value& right) {
  const bool are_lists = is_list_or_tuple(left) && left.kind() == right.kind();
  const bool are_equal = are_lists ? left.is_same_as(right) : left == right;
  return are_equal ? std::partial_ordering::equivalent : compare(left, right);
}

std::partial_ordering compare(const Value& left, const Value& right) {
  if (are_integral(left, right)) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_number() <=> right.as_number();
  if (left.is_string() && right.is_string()) return left.as_string() <=> right.as_string();
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) refuse_operands("order", left, right);
  const Items& a = left.as_items();
  const Items& b = right.as_items();
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(), compare_items);
}

struct NamedOperator {
  std::string_view symbol;
  BinaryOperator apply;
};

constexpr NamedOperator kOperators[] = {
    {"+", add},
    {"-", subtract},
    {"*", multiply},
    {"/", divide},
    {"//", floor_divide},
    {"%", modulo},
    {"**", power},
    {"~", [](const Value& a, const Value& b) -> Value { return to_text(a) + to_text(b); }},
    {"==", [](const Value& a, const Value& b) -> Value { return a == b; }},
    {"!=", [](const Value& a, const Value& b) -> Value { return a != b; }},
    {"<", [](const Value& a, const Value& b) -> Value { return std::is_lt(compare(a, b)); }},
    {"<=", [](const Value& a, const Value& b) -> Value { return std::is_lteq(compare(a, b)); }},
    {">", [](const Value& a, const Value& b) -> Value { return std::is_gt(compare(a, b)); }},
    {">=", [](const Value& a, const Value& b) -> Value { return std::is_gteq(compare(a, b)); }},
    {"in", [](const Value& a, const Value& b) -> Value { return contains(b, a); }},
    {"not in", [](const Value& a, const Value& b) -> Value { return !contains(b, a); }},
};

}  // namespace

BinaryOperator binary_operator(std::string_view symbol) {
  const auto* found = std::ranges::find(kOperators, symbol, &NamedOperator::symbol);
  expect(found != std::end(kOperators), "a known operator");
  return found->apply;
}

Value add(const Value& left, const Value& right) {
  if (left.is(Kind::string) && right.is(Kind::string)) return left.as_string() + right.as_string();
  if (left.is_string() && right.is_string()) {
    return {to_markup(left).as_string() + to_markup(right).as_string(), Kind::markup};
  }
  if (is_list_or_tuple(left) && left.kind() == right.kind()) {
    Items items = left.as_items();
    items.insert(items.end(), right.as_items().begin(), right.as_items().end());
    return {std::move(items), left.kind()};
  }
  return calculate("add", left, right, [](auto a, auto b) { return a + b; });
}

Value modulo(const Value& left, const Value& right) {
  if (left.is_string()) return format_with_percents(left.as_string(), right);
  check_division(left, right);
  if (are_integral(left, right))
    return floored_remainder(left.as_integer() % right.as_integer(), right.as_integer());
  const double divisor = right.as_number();
  return std::copysign(floored_remainder(std::fmod(left.as_number(), divisor), divisor), divisor);
}

Value negate(const Value& number) {
  return number.is_integral() ? Value(-number.as_integer()) : Value(-number.as_number());
}

bool KeyLess::operator()(const Value& left, const Value& right) const {
  if (runtime != nullptr) runtime->check_limits();
  return std::is_lt(compare(left, right));
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) return find_text(container.as_string(), item.as_string()) != std::string::npos;
  if (container.is(Kind::dict)) return container.as_dict().find(item) != nullptr;
  const Items items = iterate(container);
  return std::ranges::find(items, item) != items.end();
}

Value truncated(double number) {
  check_integer_range(number);
  return static_cast<Integer>(number);
}

Items sorted_by(const Items& items, const Items& keys, bool descending, KeyLess is_less) {
  // std::list's sort is stable, and stays in bounds when a NaN makes the order inconsistent.
  std::list<std::size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  order.sort([&](std::size_t a, std::size_t b) {
    return descending ? is_less(keys[b], keys[a]) : is_less(keys[a], keys[b]);
  });
  Items sorted;
  for (const std::size_t index : order) sorted.push_back(items[index]);
  return sorted;
}

}  // namespace cleave::jinja
