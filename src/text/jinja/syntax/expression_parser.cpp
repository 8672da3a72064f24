#include "text/jinja/syntax/expression_parser.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>

#include <fmt/core.h>

#include "text/jinja/limits.hpp"

namespace cleave::jinja {
namespace {

using Form = Expression::Form;

// From the loosest binding to the tightest. Unlike Python's, Jinja's `**` groups from the left.
constexpr std::array<std::array<std::string_view, 4>, 4> kArithmeticLevels = {
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
constexpr std::array<std::string_view, 7> kComparisons = {"==", "!=", "<", "<=", ">", ">=", "in"};

template <typename Words>
bool is_at_one_of(const TokenStream& tokens, const Words& words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return tokens.at(word); });
}

/// Whether a test is followed by an argument without parentheses, as in `n is divisibleby 3`.
bool is_at_bare_argument(const TokenStream& tokens) {
  if (tokens.at(TokenKind::name)) return !is_at_one_of(tokens, std::array{"else", "or", "and"});
  return tokens.at(TokenKind::string) || tokens.at(TokenKind::integer) || tokens.at(TokenKind::floating) ||
         tokens.at("[") || tokens.at("{");
}

template <typename Number>
Value number_in(const Token& token) {
  Number number{};
  if (std::from_chars(token.text.data(), token.text.data() + token.text.size(), number).ec != std::errc()) {
    throw_syntax_error(token.line, fmt::format("the number {:.40} is out of range", token.text));
  }
  return number;
}

}  // namespace

Expression ExpressionParser::make(Form form, Value value) const {
  return {.form = form, .line = tokens_.line(), .value = std::move(value)};
}

Expression ExpressionParser::make(Form form, Expression operand, Value value) const {
  Expression node = make(form, std::move(value));
  add_operand(node, std::move(operand));
  return node;
}

void ExpressionParser::add_operand(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight)
    throw_syntax_error(tokens_.line(), "an expression nests too deeply");
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::parse_tuple(bool allow_conditional) {
  const auto parse_member = [&] { return allow_conditional ? parse_expression() : parse_or(); };
  Expression first = parse_member();
  if (!tokens_.at(",")) return first;
  Expression tuple = make(Form::tuple, std::move(first));
  while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at(TokenKind::block_end) &&
         !tokens_.at(TokenKind::variable_end)) {
    add_operand(tuple, parse_member());
  }
  return tuple;
}

Expression ExpressionParser::parse_expression() {
  const TokenStream::DepthGuard guard(tokens_);
  Expression result = parse_or();
  while (tokens_.accept("if")) {
    Expression conditional = make(Form::conditional, parse_or());
    add_operand(conditional, std::move(result));
    add_operand(conditional, tokens_.accept("else")
                                 ? parse_expression()
                                 : make(Form::constant, Value::undefined("an inline 'if' has no 'else'")));
    result = std::move(conditional);
  }
  return result;
}

Expression ExpressionParser::parse_or() {
  Expression result = parse_and();
  while (tokens_.accept("or")) {
    result = make(Form::logical_or, std::move(result));
    add_operand(result, parse_and());
  }
  return result;
}

Expression ExpressionParser::parse_and() {
  Expression result = parse_not();
  while (tokens_.accept("and")) {
    result = make(Form::logical_and, std::move(result));
    add_operand(result, parse_not());
  }
  return result;
}

Expression ExpressionParser::parse_not() {
  if (!tokens_.accept("not")) return parse_comparison();
  const TokenStream::DepthGuard guard(tokens_);
  return make(Form::logical_not, parse_not());
}

Expression ExpressionParser::parse_comparison() {
  const auto is_at_operator = [&] {
    return is_at_one_of(tokens_, kComparisons) || (tokens_.at("not") && tokens_.at("in", 1));
  };
  Expression first = parse_arithmetic(0);
  if (!is_at_operator()) return first;
  Expression chain = make(Form::comparison, std::move(first));
  while (is_at_operator()) {
    const std::string negation = tokens_.accept("not") ? "not " : "";
    chain.operators.push_back(binary_operator(negation + tokens_.next().text));
    add_operand(chain, parse_arithmetic(0));
  }
  return chain;
}

Expression ExpressionParser::parse_arithmetic(std::size_t level) {
  if (level == kArithmeticLevels.size()) return parse_filtered();
  Expression first = parse_arithmetic(level + 1);
  if (!is_at_one_of(tokens_, kArithmeticLevels[level])) return first;
  Expression chain = make(Form::arithmetic, std::move(first));
  while (is_at_one_of(tokens_, kArithmeticLevels[level])) {
    chain.operators.push_back(binary_operator(tokens_.next().text));
    add_operand(chain, parse_arithmetic(level + 1));
  }
  return chain;
}

Expression ExpressionParser::parse_filtered() {
  Expression result = parse_signed();
  while (true) {
    if (tokens_.accept("|")) {
      result = parse_filter(std::move(result));
    } else if (tokens_.accept("is")) {
      result = parse_test(std::move(result));
    } else {
      return result;
    }
  }
}

Expression ExpressionParser::parse_filter(Expression subject) {
  Expression filter = make(Form::filter, std::move(subject));
  filter.value = tokens_.require(TokenKind::name, "the name of a filter");
  parse_arguments(filter);
  return filter;
}

Expression ExpressionParser::parse_test(Expression subject) {
  const bool is_negated = tokens_.accept("not");
  Expression test = make(Form::test, std::move(subject));
  test.value = tokens_.require(TokenKind::name, "the name of a test");
  if (is_at_bare_argument(tokens_)) {
    add_operand(test, parse_postfix(parse_primary()));
  } else {
    parse_arguments(test);
  }
  if (is_negated) return make(Form::logical_not, std::move(test));
  return test;
}

Expression ExpressionParser::parse_signed() {
  if (!tokens_.at("-") && !tokens_.at("+")) return parse_postfix(parse_primary());
  const TokenStream::DepthGuard guard(tokens_);
  const bool is_plus = tokens_.next().text == "+";
  Expression negative = make(Form::negative, parse_signed());
  // Negating twice does all that a plus sign does: it demands a number and turns a bool into an int.
  if (is_plus) return make(Form::negative, std::move(negative));
  return negative;
}

Expression ExpressionParser::parse_postfix(Expression subject) {
  while (true) {
    if (tokens_.at("(")) {
      subject = make(Form::call, std::move(subject));
      parse_arguments(subject);
    } else if (tokens_.accept("[")) {
      subject = parse_subscript(std::move(subject));
      tokens_.require("]");
    } else if (!tokens_.accept(".")) {
      return subject;
    } else if (tokens_.at(TokenKind::integer)) {
      subject = make(Form::item, std::move(subject));
      add_operand(subject, parse_primary());
    } else {
      subject = make(Form::attribute, std::move(subject), tokens_.require(TokenKind::name, "an attribute"));
    }
  }
}

Expression ExpressionParser::parse_subscript(Expression subject) {
  const auto parse_bound = [&] {
    return tokens_.at(":") || tokens_.at("]") ? make(Form::constant, Value::none()) : parse_expression();
  };
  Expression subscript = make(Form::item, std::move(subject));
  add_operand(subscript, parse_bound());
  if (tokens_.accept(":")) {
    subscript.form = Form::slice;
    add_operand(subscript, parse_bound());
    tokens_.accept(":");
    add_operand(subscript, parse_bound());
  }
  return subscript;
}

void ExpressionParser::parse_arguments(Expression& call) {
  if (!tokens_.accept("(")) return;
  while (!tokens_.at(")")) {
    add_operand(call, parse_argument());
    if (!tokens_.accept(",")) break;
  }
  tokens_.require(")");
}

Expression ExpressionParser::parse_argument() {
  if (tokens_.accept("*")) return make(Form::star_args, parse_expression());
  if (tokens_.accept("**")) return make(Form::star_kwargs, parse_expression());
  if (!tokens_.at(TokenKind::name) || !tokens_.at("=", 1)) return parse_expression();
  const Value name = tokens_.next().text;
  tokens_.require("=");
  return make(Form::keyword, parse_expression(), name);
}

Expression ExpressionParser::parse_primary() {
  if (tokens_.at(TokenKind::name)) return parse_name();
  if (tokens_.at(TokenKind::integer) || tokens_.at(TokenKind::floating))
    return make(Form::constant, parse_number());
  if (tokens_.at(TokenKind::string)) {
    std::string text;
    while (tokens_.at(TokenKind::string)) text += tokens_.next().text;
    return make(Form::constant, std::move(text));
  }
  if (tokens_.accept("[")) return parse_collection(Form::list, "]");
  if (tokens_.accept("{")) return parse_collection(Form::dict, "}");
  if (!tokens_.accept("(")) tokens_.fail_expecting("an expression");
  Expression inner = tokens_.at(")") ? make(Form::tuple) : parse_tuple();
  tokens_.require(")");
  return inner;
}

Expression ExpressionParser::parse_name() {
  const std::string& name = tokens_.next().text;
  if (name == "true" || name == "True") return make(Form::constant, true);
  if (name == "false" || name == "False") return make(Form::constant, false);
  if (name == "none" || name == "None") return make(Form::constant, Value::none());
  return make(Form::variable, name);
}

Expression ExpressionParser::parse_collection(Form form, std::string_view closing) {
  Expression collection = make(form);
  while (!tokens_.at(closing)) {
    add_operand(collection, parse_expression());
    if (form == Form::dict) {
      tokens_.require(":");
      add_operand(collection, parse_expression());
    }
    if (!tokens_.accept(",")) break;
  }
  tokens_.require(closing);
  return collection;
}

Value ExpressionParser::parse_number() {
  const Token& token = tokens_.next();
  return token.kind == TokenKind::integer ? number_in<std::uint64_t>(token) : number_in<double>(token);
}

}  // namespace cleave::jinja
