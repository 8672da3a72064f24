#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "text/jinja/object.hpp"

namespace cleave::jinja {

/// A `for` loop's position, which is also its `loop` variable.
/// The loop's condition may read what its body changes, so items are tested no sooner than Jinja tests them.
class Loop final : public Object {
 public:
  using Condition = std::function<bool(const Value& item)>;

  Loop(Runtime& runtime, Value candidates, Condition condition);

  /// Moves on to the next item, if there is one.
  std::optional<Value> advance();
  /// Lets go of the items and the condition, since the object outlives the loop.
  void finish();

  std::string_view type_name() const override { return "loop"; }
  std::optional<Value> attribute(const std::string& name) override;

 private:
  static Value cycle(const Value& self, Call& call);
  static Value changed(const Value& self, Call& call);

  bool has_at_least(std::size_t count);
  std::size_t length();

  Runtime& runtime_;
  Value candidates_;
  std::size_t tested_ = 0;
  Condition condition_;
  Items items_;
  /// Counts from 1.
  std::size_t index_ = 0;
  Value last_seen_;
};

}  // namespace cleave::jinja
