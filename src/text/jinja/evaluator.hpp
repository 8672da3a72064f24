#pragma once

#include "text/jinja/runtime.hpp"
#include "text/jinja/scope.hpp"
#include "text/jinja/syntax.hpp"

namespace cleave::jinja {

/// Computes expressions in one scope.
class Evaluator {
 public:
  Evaluator(const Scope& scope, Runtime& runtime) : scope_(scope), runtime_(runtime) {}

  Value evaluate(const Expression& expression) const;
  /// Adds the arguments that `expression` spells out to those already in `call`.
  Value evaluate_call(const Expression& expression, Call call) const;

 private:
  Value compute(const Expression& expression) const;
  Value look_up(const std::string& name) const;
  Items evaluate_operands(const Expression& expression) const;
  Value evaluate_dict(const Expression& expression) const;
  Value evaluate_subscript(const Expression& expression) const;
  Value evaluate_builtin(const Builtin& builtin, const Expression& expression) const;
  Value evaluate_logical(const Expression& expression) const;
  Value evaluate_arithmetic(const Expression& expression) const;
  Value evaluate_comparison(const Expression& expression) const;
  Call with_arguments(const Expression& expression, Call call) const;

  const Scope& scope_;
  Runtime& runtime_;
};

}  // namespace cleave::jinja
