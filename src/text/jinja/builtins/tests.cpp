#include "base/error.hpp"
#include "text/jinja/access.hpp"
#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/unicode.hpp"

namespace cleave::jinja {
namespace {

template <Kind Wanted>
Value has_kind(const Value& value, Call& /*call*/) {
  return value.is(Wanted);
}

template <char... Symbol>
Value compares(const Value& value, Call& call) {
  const Value other = call.required("other");
  return binary_operator(std::string{Symbol...})(value, other);
}

// Jinja's Undefined passes this test and the next, as it defines `__call__`, `__len__` and `__getitem__`.
Value is_callable(const Value& value, Call& /*call*/) {
  return value.is(Kind::undefined) || (value.is(Kind::object) && value.as_object().is_callable());
}

Value is_sequence(const Value& value, Call& /*call*/) {
  return value.is(Kind::undefined) || value.is_string() || value.is_indexed() || value.is(Kind::dict);
}

constexpr Builtin kTests[] = {
    {"boolean", has_kind<Kind::boolean>},
    {"escaped", has_kind<Kind::markup>},
    {"float", has_kind<Kind::floating>},
    {"integer", has_kind<Kind::integer>},
    {"mapping", has_kind<Kind::dict>},
    {"none", has_kind<Kind::none>},
    {"undefined", has_kind<Kind::undefined>},
    {"callable", is_callable},
    {"sequence", is_sequence},
    {"defined", [](const Value& value, Call&) -> Value { return !value.is(Kind::undefined); }},
    {"iterable", [](const Value& value, Call&) -> Value { return is_iterable(value); }},
    {"number", [](const Value& value, Call&) -> Value { return value.is_number(); }},
    {"string", [](const Value& value, Call&) -> Value { return value.is_string(); }},

    {"true", [](const Value& value, Call&) -> Value { return value.is_same_as(true); }},
    {"false", [](const Value& value, Call&) -> Value { return value.is_same_as(false); }},
    {"sameas",
     [](const Value& value, Call& call) -> Value { return value.is_same_as(call.required("other")); }},
    {"even", [](const Value& value, Call&) -> Value { return modulo(value, 2) == 0; }},
    {"odd", [](const Value& value, Call&) -> Value { return modulo(value, 2) == 1; }},
    {"divisibleby",
     [](const Value& value, Call& call) -> Value { return modulo(value, call.required("num")) == 0; }},
    {"lower", [](const Value& value, Call&) -> Value { return is_lower_case(to_text(value)); }},
    {"upper", [](const Value& value, Call&) -> Value { return is_upper_case(to_text(value)); }},
    {"filter", [](const Value& value, Call&) -> Value { return find_filter(to_text(value)) != nullptr; }},
    {"test", [](const Value& value, Call&) -> Value { return find_test(to_text(value)) != nullptr; }},

    {"in", compares<'i', 'n'>},
    {"==", compares<'=', '='>},
    {"eq", compares<'=', '='>},
    {"equalto", compares<'=', '='>},
    {"!=", compares<'!', '='>},
    {"ne", compares<'!', '='>},
    {"<", compares<'<'>},
    {"lt", compares<'<'>},
    {"lessthan", compares<'<'>},
    {"<=", compares<'<', '='>},
    {"le", compares<'<', '='>},
    {">", compares<'>'>},
    {"gt", compares<'>'>},
    {"greaterthan", compares<'>'>},
    {">=", compares<'>', '='>},
    {"ge", compares<'>', '='>},
};

}  // namespace

const Builtin* find_test(std::string_view name) { return find_builtin(kTests, name); }

const Builtin& test_named(std::string_view name) {
  const Builtin* test = find_test(name);
  if (test == nullptr) throw Error("the test '{:.80}' is not supported", name);
  return *test;
}

}  // namespace cleave::jinja
