#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/operators.hpp"
#include "text/jinja/value.hpp"

namespace cleave::jinja {

/// The variable that holds a `set` or `filter` block's output for its filters. No template can name it.
constexpr std::string_view kBlockText = "<block>";

/// An expression in the AST. The comment on each form says which fields it uses.
struct Expression {
  enum class Form {
    constant,     // `value`
    variable,     // the name in `value`
    list,         // [operands...]
    tuple,        // (operands...)
    dict,         // {operands[0]: operands[1], ...}
    attribute,    // operands[0].`value`
    item,         // operands[0][operands[1]]
    slice,        // operands[0][operands[1]:operands[2]:operands[3]]
    call,         // operands[0](operands[1...])
    filter,       // operands[0] | `value`(operands[1...])
    test,         // operands[0] is `value`(operands[1...])
    keyword,      // among arguments: `value`=operands[0]
    star_args,    // among arguments: *operands[0]
    star_kwargs,  // among arguments: **operands[0]
    negative,     // -operands[0]
    logical_not,  // not operands[0]
    logical_and,  // operands[0] and operands[1]
    logical_or,   // operands[0] or operands[1]
    conditional,  // operands[1] if operands[0] else operands[2]
    arithmetic,   // operands[0] operators[0] operands[1] operators[1] ..., from the left
    comparison,   // the same, but each operator compares its two neighbours
  };

  Form form = Form::constant;
  int line = 0;
  int height = 0;
  Value value;
  std::vector<Expression> operands;
  std::vector<BinaryOperator> operators;

  const std::string& name() const { return value.as_string(); }
};

/// The name and parameters of a macro, or of a call block's `caller`.
struct Signature {
  std::string name;
  /// Each is a variable, or a keyword with its default.
  std::vector<Expression> parameters;
  /// A macro accepts these extra arguments only if its body mentions them.
  bool takes_caller = false;
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

struct Statement;
using Body = std::vector<Statement>;

struct Statement {
  enum class Form {
    print,          // `value`; plain text too
    if_block,       // runs the first branch in `body` whose `condition` holds
    branch,         // `body`, as one arm of an if_block
    for_loop,       // for `target` in `value` if `condition`: `body`, else `else_body`
    break_loop,     //
    continue_loop,  //
    set,            // `target` = `value`
    set_block,      // `target` = `value`, which reads the text of `body`
    filter_block,   // prints `value`, which reads the text of `body`
    with,           // `body` in a scope where `target` = `value`
    macro,          // `signature` and `body`
    call_block,     // prints the call `value`, whose caller is `signature` and `body`
  };

  Form form = Form::print;
  int line = 0;
  Expression target;
  Expression value;
  Expression condition;
  Signature signature;
  Body body;
  Body else_body;
};

}  // namespace cleave::jinja
