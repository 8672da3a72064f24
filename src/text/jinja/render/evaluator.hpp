#pragma once

#include "text/jinja/render/scope.hpp"
#include "text/jinja/runtime.hpp"
#include "text/jinja/syntax/ast.hpp"

namespace cleave::jinja {

/// Evaluates expressions in one scope.
class Evaluator {
 public:
  Evaluator(const Scope& scope, Runtime& runtime) : scope_(scope), runtime_(runtime) {}

  Value evaluate(const Expression& expression) const;
  /// Calls `expression`, with its own arguments appended to those already in `call`.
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
