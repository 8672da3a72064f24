#pragma once

#include <cstddef>
#include <string_view>

#include "text/jinja/syntax/ast.hpp"
#include "text/jinja/syntax/token_stream.hpp"

namespace cleave::jinja {

/// Recursive descent with Jinja's precedence, from the loosest binding to the tightest.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  /// One expression, or a comma-separated tuple. In a `for`, an `if` is the loop filter, not a conditional.
  Expression parse_tuple(bool allow_conditional = true);
  Expression parse_expression();
  /// Parses the filter after a `|`, which the caller has consumed.
  Expression parse_filter(Expression subject);
  /// Parses an argument list, if one follows, into further operands of `call`.
  void parse_arguments(Expression& call);

  /// Makes an AST node on the current line.
  Expression make(Expression::Form form, Value value = {}) const;
  Expression make(Expression::Form form, Expression operand, Value value = {}) const;
  void add_operand(Expression& parent, Expression operand) const;

 private:
  Expression parse_or();
  Expression parse_and();
  Expression parse_not();
  Expression parse_comparison();
  Expression parse_arithmetic(std::size_t level);
  Expression parse_filtered();
  Expression parse_test(Expression subject);
  Expression parse_signed();
  Expression parse_postfix(Expression subject);
  Expression parse_subscript(Expression subject);
  Expression parse_argument();
  Expression parse_primary();
  Expression parse_name();
  Expression parse_collection(Expression::Form form, std::string_view closing);
  Value parse_number();

  TokenStream& tokens_;
};

}  // namespace cleave::jinja
