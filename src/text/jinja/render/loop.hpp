#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "text/jinja/object.hpp"

namespace cleave::jinja {

/// Jinja's LoopContext: the position of a `for` loop, and its `loop` variable. The loop filter (`for x in xs
/// if condition`) may read what the body changes, so it runs lazily, as in Jinja.
class Loop final : public Object {
 public:
  using Condition = std::function<bool(const Value& item)>;

  Loop(Runtime& runtime, Value candidates, Condition condition);

  /// Moves on to the next item, if there is one.
  std::optional<Value> advance();
  /// Frees the items and the condition, since the Runtime keeps this object alive after the loop.
  void finish();

  std::string_view type_name() const override { return "loop"; }
  std::optional<Value> attribute(const std::string& name) override;

 private:
  static Value cycle(const Value& self, Call& call);
  static Value changed(const Value& self, Call& call);

  void filter_until(std::size_t count);
  bool has_at_least(std::size_t count);
  std::size_t length();

  Runtime& runtime_;
  Value candidates_;
  std::size_t tested_ = 0;
  Condition condition_;
  Items items_;
  std::size_t index_ = 0;  // 1-based, as `loop.index` is
  Value last_seen_;
};

}  // namespace cleave::jinja
