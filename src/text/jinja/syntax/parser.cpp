#include "text/jinja/syntax/parser.hpp"

#include <algorithm>
#include <initializer_list>

#include <fmt/core.h>

#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/syntax/expression_parser.hpp"

namespace cleave::jinja {
namespace {

using StatementForm = Statement::Form;
using ExpressionForm = Expression::Form;

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokenize(source)), expressions_(tokens_) {}

  /// Parses statements until a tag named in `ends`, leaving that name unconsumed, or until the template ends.
  Body parse_body(std::initializer_list<std::string_view> ends) {
    const TokenStream::DepthGuard guard(tokens_);
    Body body;
    while (!tokens_.at(TokenKind::end)) {
      const Token& token = tokens_.next();
      if (token.kind == TokenKind::block_begin &&
          std::ranges::any_of(ends, [&](auto end) { return tokens_.at(end); })) {
        break;
      }
      Statement& statement = body.emplace_back();
      statement.line = token.line;
      if (token.kind == TokenKind::text) {
        statement.value = expressions_.make(ExpressionForm::constant, token.text);
      } else if (token.kind == TokenKind::variable_begin) {
        statement.value = expressions_.parse_tuple();
        tokens_.require(TokenKind::variable_end, "'}}'");
      } else {
        parse_tag(statement);
        tokens_.require(TokenKind::block_end, "'%}'");
      }
    }
    return body;
  }

 private:
  void parse_tag(Statement& statement) {
    const std::string& name = tokens_.require(TokenKind::name, "the name of a tag");
    if (name == "if") return parse_if(statement);
    if (name == "for") return parse_for(statement);
    if (name == "set") return parse_set(statement);
    if (name == "macro") return parse_macro(statement);
    if (name == "call") return parse_call(statement);
    if (name == "filter") return parse_filter(statement);
    if (name == "with") return parse_with(statement);
    if (name == "generation") return parse_generation(statement);
    if (name == "break" || name == "continue") {
      if (!is_in_loop_) throw_syntax_error(statement.line, fmt::format("'{}' is outside a loop", name));
      statement.form = name == "break" ? StatementForm::break_loop : StatementForm::continue_loop;
      return;
    }
    const bool is_stray = name.starts_with("end") || name == "else" || name == "elif";
    throw_syntax_error(statement.line,
                       fmt::format("the tag '{}' is {}", name, is_stray ? "out of place" : "not supported"));
  }

  /// Finishes the current tag and parses what it encloses.
  Body parse_block(std::initializer_list<std::string_view> ends) {
    const int line = tokens_.line();
    tokens_.accept(":");
    tokens_.require(TokenKind::block_end, "'%}'");
    Body body = parse_body(ends);
    if (tokens_.at(TokenKind::end)) throw_syntax_error(line, fmt::format("'{}' is missing", *ends.begin()));
    return body;
  }

  Body parse_block_through(std::string_view end) {
    Body body = parse_block({end});
    tokens_.require(end);
    return body;
  }

  Expression always() const { return expressions_.make(ExpressionForm::constant, true); }

  void parse_if(Statement& if_block) {
    const auto add_branch = [&](Expression condition) -> Statement& {
      return if_block.body.emplace_back(Statement{
          .form = StatementForm::branch, .line = condition.line, .condition = std::move(condition)});
    };
    if_block.form = StatementForm::if_block;
    do {
      Statement& branch = add_branch(expressions_.parse_tuple(/*allow_conditional=*/false));
      branch.body = parse_block({"endif", "elif", "else"});
    } while (tokens_.accept("elif"));
    if (tokens_.accept("else")) {
      Statement& branch = add_branch(always());
      branch.body = parse_block({"endif"});
    }
    tokens_.require("endif");
  }

  void parse_for(Statement& loop) {
    loop.form = StatementForm::for_loop;
    loop.target = parse_targets();
    tokens_.require("in");
    loop.value = expressions_.parse_tuple(/*allow_conditional=*/false);
    loop.condition = tokens_.accept("if") ? expressions_.parse_expression() : always();
    if (tokens_.at("recursive"))
      throw_syntax_error(tokens_.line(), "'recursive' is not supported; use a macro");
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    loop.body = parse_block({"endfor", "else"});
    is_in_loop_ = was_in_loop;
    if (tokens_.accept("else")) loop.else_body = parse_block({"endfor"});
    tokens_.require("endfor");
  }

  Expression parse_target() {
    if (!tokens_.accept("(")) {
      return expressions_.make(ExpressionForm::variable, tokens_.require(TokenKind::name, "a variable"));
    }
    const TokenStream::DepthGuard guard(tokens_);
    Expression targets = parse_targets();
    tokens_.require(")");
    return targets;
  }

  Expression parse_targets() {
    Expression first = parse_target();
    if (!tokens_.at(",")) return first;
    Expression tuple = expressions_.make(ExpressionForm::tuple, std::move(first));
    while (tokens_.accept(",") && !tokens_.at(")")) expressions_.add_operand(tuple, parse_target());
    return tuple;
  }

  Expression block_text() const { return expressions_.make(ExpressionForm::variable, kBlockText); }

  Expression parse_further_filters(Expression subject) {
    while (tokens_.accept("|")) subject = expressions_.parse_filter(std::move(subject));
    return subject;
  }

  void parse_set(Statement& set) {
    set.target = parse_targets();
    if (set.target.form == ExpressionForm::variable && tokens_.accept(".")) {
      const Value attribute = tokens_.require(TokenKind::name, "an attribute");
      set.target = expressions_.make(ExpressionForm::attribute, std::move(set.target), attribute);
    }
    if (tokens_.accept("=")) {
      set.form = StatementForm::set;
      set.value = expressions_.parse_tuple();
    } else {
      set.form = StatementForm::set_block;
      set.value = parse_further_filters(block_text());
      set.body = parse_block_through("endset");
    }
  }

  void parse_filter(Statement& block) {
    block.form = StatementForm::filter_block;
    block.value = parse_further_filters(expressions_.parse_filter(block_text()));
    block.body = parse_block_through("endfilter");
  }

  void start_scope(Statement& scope) const {
    scope.form = StatementForm::with;
    scope.target = expressions_.make(ExpressionForm::tuple);
    scope.value = expressions_.make(ExpressionForm::tuple);
  }

  void parse_with(Statement& scope) {
    start_scope(scope);
    while (tokens_.at(TokenKind::name)) {
      expressions_.add_operand(scope.target, parse_targets());
      tokens_.require("=");
      expressions_.add_operand(scope.value, expressions_.parse_expression());
      if (!tokens_.accept(",")) break;
    }
    scope.body = parse_block_through("endwith");
  }

  /// transformers marks the assistant's text with this tag, for training. Here it only opens a scope.
  void parse_generation(Statement& scope) {
    start_scope(scope);
    scope.body = parse_block_through("endgeneration");
  }

  void parse_parameters(Signature& signature) {
    Expression list;
    expressions_.parse_arguments(list);
    for (const Expression& parameter : list.operands) {
      if (parameter.form != ExpressionForm::variable && parameter.form != ExpressionForm::keyword) {
        throw_syntax_error(parameter.line, "a parameter must be a name, with or without a default");
      }
    }
    signature.parameters = std::move(list.operands);
  }

  void parse_macro_body(Statement& macro, std::string_view end) {
    const std::size_t start = tokens_.position();
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    macro.body = parse_block_through(end);
    is_in_loop_ = was_in_loop;
    macro.signature.takes_caller = tokens_.has_passed_name("caller", start);
    macro.signature.takes_varargs = tokens_.has_passed_name("varargs", start);
    macro.signature.takes_kwargs = tokens_.has_passed_name("kwargs", start);
  }

  void parse_macro(Statement& macro) {
    macro.form = StatementForm::macro;
    macro.signature.name = tokens_.require(TokenKind::name, "the name of a macro");
    if (!tokens_.at("(")) tokens_.fail_expecting("'('");
    parse_parameters(macro.signature);
    parse_macro_body(macro, "endmacro");
  }

  void parse_call(Statement& block) {
    block.form = StatementForm::call_block;
    block.signature.name = "caller";
    parse_parameters(block.signature);
    block.value = expressions_.parse_expression();
    if (block.value.form != ExpressionForm::call) throw_syntax_error(block.line, "'call' must call a macro");
    parse_macro_body(block, "endcall");
  }

  TokenStream tokens_;
  ExpressionParser expressions_;
  bool is_in_loop_ = false;
};

// As in Jinja, an unknown filter or test under a condition is refused only if it is reached.
// Published templates rely on that.
void refuse_unknown_names(const Expression& expression) {
  if (expression.form == ExpressionForm::conditional) return;
  const bool is_filter = expression.form == ExpressionForm::filter;
  if ((is_filter && find_filter(expression.name()) == nullptr) ||
      (expression.form == ExpressionForm::test && find_test(expression.name()) == nullptr)) {
    throw_syntax_error(expression.line, fmt::format("the {} '{}' is not supported",
                                                    is_filter ? "filter" : "test", expression.name()));
  }
  for (const Expression& operand : expression.operands) refuse_unknown_names(operand);
}

void refuse_unknown_names(const Body& body) {
  for (const Statement& statement : body) {
    if (statement.form == StatementForm::if_block) continue;
    refuse_unknown_names(statement.value);
    refuse_unknown_names(statement.condition);
    refuse_unknown_names(statement.body);
    refuse_unknown_names(statement.else_body);
  }
}

}  // namespace

Body parse(std::string_view source) {
  Body body = Parser(source).parse_body({});
  refuse_unknown_names(body);
  return body;
}

}  // namespace cleave::jinja
