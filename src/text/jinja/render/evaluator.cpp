#include "text/jinja/render/evaluator.hpp"

#include <fmt/core.h>

#include "text/jinja/access.hpp"
#include "text/jinja/builtins/builtins.hpp"

namespace cleave::jinja {

using Form = Expression::Form;

Value Evaluator::evaluate(const Expression& expression) const {
  const Runtime::Frame frame(runtime_, expression.line);
  Value result = compute(expression);
  runtime_.account_for(result);
  return result;
}

Value Evaluator::compute(const Expression& expression) const {
  const std::vector<Expression>& operands = expression.operands;
  switch (expression.form) {
    case Form::constant: return expression.value;
    case Form::variable: return look_up(expression.name());
    case Form::list: return evaluate_operands(expression);
    case Form::tuple: return {evaluate_operands(expression), Kind::tuple};
    case Form::dict: return evaluate_dict(expression);
    case Form::attribute: return get_attribute(evaluate(operands[0]), expression.value, runtime_);
    case Form::item:
    case Form::slice: return evaluate_subscript(expression);
    case Form::call: return evaluate_call(expression, Call(runtime_));
    case Form::filter: return evaluate_builtin(filter_named(expression.name()), expression);
    case Form::test: return evaluate_builtin(test_named(expression.name()), expression);
    case Form::keyword:
    case Form::star_args:
    case Form::star_kwargs: return evaluate(operands[0]);
    case Form::negative: return negate(evaluate(operands[0]));
    case Form::logical_not: return !evaluate(operands[0]).is_true();
    case Form::logical_and:
    case Form::logical_or: return evaluate_logical(expression);
    case Form::conditional: return evaluate(operands[evaluate(operands[0]).is_true() ? 1 : 2]);
    case Form::arithmetic: return evaluate_arithmetic(expression);
    case Form::comparison: break;
  }
  return evaluate_comparison(expression);
}

Value Evaluator::look_up(const std::string& name) const {
  if (const Value* value = scope_.find(name)) return *value;
  if (const Builtin* function = find_function(name)) return runtime_.make<BoundBuiltin>(*function, Value());
  return Value::undefined(fmt::format("'{}' is undefined", name));
}

Items Evaluator::evaluate_operands(const Expression& expression) const {
  Items values;
  values.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) values.push_back(evaluate(operand));
  return values;
}

Value Evaluator::evaluate_dict(const Expression& expression) const {
  const Items values = evaluate_operands(expression);
  Dict dict;
  for (std::size_t i = 0; i < values.size(); i += 2) {
    dict.set(values[i], values[i + 1]);
    runtime_.check_limits();
  }
  return dict;
}

Value Evaluator::evaluate_subscript(const Expression& expression) const {
  const Items values = evaluate_operands(expression);
  if (expression.form == Form::item) return get_item(values[0], values[1], runtime_);
  return get_slice(values[0], values[1], values[2], values[3]);
}

Value Evaluator::evaluate_builtin(const Builtin& builtin, const Expression& expression) const {
  const Value subject = evaluate(expression.operands[0]);
  return builtin(subject, with_arguments(expression, Call(runtime_)));
}

Value Evaluator::evaluate_call(const Expression& expression, Call call) const {
  const Expression& callee = expression.operands[0];
  const bool is_member = callee.form == Form::attribute;
  Value target = evaluate(is_member ? callee.operands[0] : callee);
  if (is_member) {
    // Binding the method as an object would keep its subject alive until the rendering ends.
    if (const Builtin* method = find_method(target, callee.name())) {
      return (*method)(target, with_arguments(expression, std::move(call)));
    }
    target = get_attribute(target, callee.value, runtime_);
  }
  Call arguments = with_arguments(expression, std::move(call));
  return target.as_object().invoke(arguments);
}

Call Evaluator::with_arguments(const Expression& expression, Call call) const {
  for (const Expression& argument : std::span(expression.operands).subspan(1)) {
    const Value value = evaluate(argument);
    if (argument.form == Form::keyword) {
      call.add(argument.value, value);
    } else if (argument.form == Form::star_args) {
      for (const Value& item : iterate(value)) {
        runtime_.account_for(item);
        call.add(item);
      }
    } else if (argument.form == Form::star_kwargs) {
      for (const auto& [name, item] : value.as_dict()) call.add(name, item);
    } else {
      call.add(value);
    }
  }
  return call;
}

Value Evaluator::evaluate_logical(const Expression& expression) const {
  Value left = evaluate(expression.operands[0]);
  if (left.is_true() == (expression.form == Form::logical_or)) return left;
  return evaluate(expression.operands[1]);
}

Value Evaluator::evaluate_arithmetic(const Expression& expression) const {
  Value result = evaluate(expression.operands[0]);
  for (std::size_t i = 0; i < expression.operators.size(); ++i) {
    result = expression.operators[i](result, evaluate(expression.operands[i + 1]));
    runtime_.account_for(result);
  }
  return result;
}

Value Evaluator::evaluate_comparison(const Expression& expression) const {
  Value left = evaluate(expression.operands[0]);
  for (std::size_t i = 0; i < expression.operators.size(); ++i) {
    Value right = evaluate(expression.operands[i + 1]);
    if (!expression.operators[i](left, right).is_true()) return false;
    left = std::move(right);
  }
  return true;
}

}  // namespace cleave::jinja
