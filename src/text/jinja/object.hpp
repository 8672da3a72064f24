#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.hpp"

namespace cleave::jinja {

class Runtime;

/// The arguments of one call. The callee takes its parameters in order, each by position or else by name.
class Call {
 public:
  explicit Call(Runtime& runtime) : runtime_(&runtime) {}

  Runtime& runtime() const { return *runtime_; }
  void add(Value value);
  void add(Value name, Value value);

  bool has_positional() const { return taken_ < positional_.size(); }
  std::optional<Value> take(std::string_view name);
  std::optional<Value> take_named(std::string_view name);
  Value required(std::string_view name);
  Value optional(std::string_view name, const Value& fallback = Value::none());
  bool flag(std::string_view name) { return optional(name).is_true(); }
  Items take_positional();
  Dict take_all_named();
  /// Takes the remaining arguments, to forward them to another callee.
  Call take_rest();
  /// Throws an Error if an argument was not taken.
  void finish(std::string_view callee) const;

 private:
  void check_room() const;

  Runtime* runtime_;
  Items positional_;
  std::size_t taken_ = 0;
  std::vector<Dict::Entry> named_;
};

/// A filter, test, method or global function. `subject` is the value it applies to; a function has none.
struct Builtin {
  std::string_view name;
  Value (*function)(const Value& subject, Call& call);

  Value operator()(const Value& subject, Call call) const;
};

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

/// A Python object with identity: a macro, namespace, loop or bound builtin. Objects can form reference
/// cycles, so the Runtime owns them all.
class Object {
 public:
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual std::optional<Value> attribute(const std::string& name);
  virtual void set_attribute(const std::string& name, const Value& value);
  virtual bool is_callable() const { return false; }
  virtual Value invoke(Call& call);
};

/// A builtin as a value, such as `range` or `text.strip`.
class BoundBuiltin final : public Object {
 public:
  BoundBuiltin(const Builtin& builtin, Value subject) : builtin_(builtin), subject_(std::move(subject)) {}

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value invoke(Call& call) override { return builtin_(subject_, call.take_rest()); }

 private:
  const Builtin& builtin_;
  Value subject_;
};

}  // namespace cleave::jinja
