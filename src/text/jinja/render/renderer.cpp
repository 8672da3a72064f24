#include "text/jinja/render/renderer.hpp"

#include "base/error.hpp"
#include "text/jinja/access.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/render/evaluator.hpp"
#include "text/jinja/render/loop.hpp"

namespace cleave::jinja {
namespace {

using StatementForm = Statement::Form;

enum class Flow { normal, break_loop, continue_loop };

class Renderer {
 public:
  std::string render(const Body& body, const Dict& variables) && {
    const auto scope = std::make_shared<Scope>(runtime_);
    for (const auto& [name, value] : variables) scope->add(name.as_string(), value);
    try {
      run(body, *scope);
    } catch (const Error& error) {
      throw Error("line {}: {}", runtime_.line(), error.what());
    }
    return std::move(output_);
  }

 private:
  class Macro final : public Object {
   public:
    Macro(Renderer& renderer, const Statement& definition, const Scope& scope)
        : renderer_(renderer), definition_(definition), scope_(scope.shared_from_this()) {}

    std::string_view type_name() const override { return "macro"; }
    bool is_callable() const override { return true; }
    Value invoke(Call& call) override {
      return renderer_.run_macro(definition_, *scope_->open_inner(), call);
    }

   private:
    Renderer& renderer_;
    const Statement& definition_;
    std::shared_ptr<const Scope> scope_;
  };

  Value evaluate(const Expression& expression, const Scope& scope) {
    return Evaluator(scope, runtime_).evaluate(expression);
  }

  void print(const Value& value) { append_checked(output_, to_text(value)); }

  Value charged(Value value) {
    runtime_.account_for(value);
    return value;
  }

  /// Captures the output after its first `size` bytes: removes it, and returns it as a string.
  Value capture_output_from(std::size_t size) {
    Value text = output_.substr(size);
    output_.resize(size);
    return charged(std::move(text));
  }

  Flow run(const Body& body, Scope& scope) {
    for (const Statement& statement : body) {
      if (const Flow flow = run(statement, scope); flow != Flow::normal) return flow;
    }
    return Flow::normal;
  }

  Flow run(const Statement& statement, Scope& scope) {
    const Runtime::Frame frame(runtime_, statement.line);
    switch (statement.form) {
      case StatementForm::print: print(evaluate(statement.value, scope)); break;
      case StatementForm::set: assign(statement.target, evaluate(statement.value, scope), scope); break;
      case StatementForm::macro:
        scope.set(statement.signature.name, runtime_.make<Macro>(*this, statement, scope));
        break;
      case StatementForm::call_block: run_call_block(statement, scope); break;
      case StatementForm::if_block: return run_if(statement, scope);
      case StatementForm::branch: return run(statement.body, scope);
      case StatementForm::for_loop: return run_loop(statement, scope);
      case StatementForm::break_loop: return Flow::break_loop;
      case StatementForm::continue_loop: return Flow::continue_loop;
      case StatementForm::set_block:
      case StatementForm::filter_block: return run_filtered_block(statement, scope);
      case StatementForm::with: return run_with(statement, scope);
    }
    return Flow::normal;
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    if (target.form == Expression::Form::variable) return scope.set(target.name(), value);
    if (target.form == Expression::Form::attribute) {
      return evaluate(target.operands[0], scope).as_object().set_attribute(target.name(), value);
    }
    const Value unpacked = charged(iterate(value));
    const Items& items = unpacked.as_items();
    if (items.size() != target.operands.size()) {
      throw Error("cannot unpack {} values into {} variables", items.size(), target.operands.size());
    }
    for (std::size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i], scope);
  }

  std::shared_ptr<Scope> scope_with(const Expression& target, const Value& value, const Scope& outer) {
    std::shared_ptr<Scope> inner = outer.open_inner();
    assign(target, value, *inner);
    return inner;
  }

  Flow run_if(const Statement& if_block, Scope& scope) {
    for (const Statement& branch : if_block.body) {
      if (evaluate(branch.condition, scope).is_true()) return run(branch, scope);
    }
    return Flow::normal;
  }

  Flow run_loop(const Statement& statement, const Scope& scope) {
    const auto is_wanted = [&](const Value& item) {
      return evaluate(statement.condition, *scope_with(statement.target, item, scope)).is_true();
    };
    auto& loop = runtime_.make<Loop>(runtime_, iterate(evaluate(statement.value, scope)), is_wanted);
    // In Jinja, `else` runs unless some iteration ended without `break` or `continue`.
    bool completed_an_iteration = false;
    while (const std::optional<Value> item = loop.advance()) {
      const std::shared_ptr<Scope> inner = scope_with(statement.target, *item, scope);
      inner->set("loop", loop);
      const Flow flow = run(statement.body, *inner);
      if (flow == Flow::break_loop) break;
      if (flow == Flow::normal) completed_an_iteration = true;
    }
    loop.finish();
    return completed_an_iteration ? Flow::normal : run(statement.else_body, *scope.open_inner());
  }

  Flow run_with(const Statement& statement, const Scope& scope) {
    return run(statement.body, *scope_with(statement.target, evaluate(statement.value, scope), scope));
  }

  Flow run_filtered_block(const Statement& block, Scope& scope) {
    const std::shared_ptr<Scope> inner = scope.open_inner();
    const std::size_t start = output_.size();
    const Flow flow = run(block.body, *inner);
    inner->set(kBlockText, capture_output_from(start));
    if (flow != Flow::normal) return flow;
    const Value result = evaluate(block.value, *inner);
    if (block.form == StatementForm::set_block) {
      assign(block.target, result, scope);
    } else {
      print(result);
    }
    return Flow::normal;
  }

  void run_call_block(const Statement& block, const Scope& scope) {
    Call call(runtime_);
    call.add("caller", runtime_.make<Macro>(*this, block, scope));
    print(Evaluator(scope, runtime_).evaluate_call(block.value, std::move(call)));
  }

  void bind_parameters(const Signature& signature, Call& call, Scope& scope) {
    const auto omitted = [&](std::string_view name) {
      return charged(Value::undefined(fmt::format("the argument '{}' was not given", name)));
    };
    std::vector<const Expression*> defaulted;
    for (const Expression& parameter : signature.parameters) {
      const std::optional<Value> argument = call.take(parameter.name());
      if (!argument && parameter.form == Expression::Form::keyword) defaulted.push_back(&parameter);
      scope.set(parameter.name(), argument ? *argument : omitted(parameter.name()));
    }
    if (signature.takes_caller) scope.add("caller", call.take_named("caller").value_or(omitted("caller")));
    if (signature.takes_varargs) scope.add("varargs", charged({call.take_positional(), Kind::tuple}));
    if (signature.takes_kwargs) scope.add("kwargs", charged(call.take_all_named()));
    call.finish(signature.name);
    for (const Expression* parameter : defaulted) scope.set(parameter->name(), evaluate(*parameter, scope));
  }

  Value run_macro(const Statement& macro, Scope& scope, Call& call) {
    bind_parameters(macro.signature, call, scope);
    const std::size_t start = output_.size();
    run(macro.body, scope);
    return capture_output_from(start);
  }

  Runtime runtime_;
  std::string output_;
};

}  // namespace

std::string render(const Body& body, const Dict& variables) { return Renderer().render(body, variables); }

}  // namespace cleave::jinja
