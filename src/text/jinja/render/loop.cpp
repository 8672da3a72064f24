#include "text/jinja/render/loop.hpp"

#include <utility>

#include "base/error.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/runtime.hpp"

namespace cleave::jinja {

Loop::Loop(Runtime& runtime, Value candidates, Condition condition)
    : runtime_(runtime), candidates_(std::move(candidates)), condition_(std::move(condition)) {
  runtime.account_for(candidates_);
}

std::optional<Value> Loop::advance() {
  if (!has_at_least(index_ + 1)) return std::nullopt;
  return items_[index_++];
}

void Loop::finish() {
  candidates_ = Value();
  condition_ = nullptr;
  items_ = Items();
}

std::optional<Value> Loop::attribute(const std::string& name) {
  static constexpr Builtin kMethods[] = {{"cycle", cycle}, {"changed", changed}};
  if (!condition_) throw Error("'loop' is used after its loop has ended");
  if (name == "index") return index_;
  if (name == "index0") return index_ - 1;
  if (name == "first") return index_ == 1;
  if (name == "last") return !has_at_least(index_ + 1);
  if (name == "length") return length();
  if (name == "revindex") return length() - index_ + 1;
  if (name == "revindex0") return length() - index_;
  if (name == "previtem" && index_ > 1) return items_[index_ - 2];
  if (name == "nextitem" && has_at_least(index_ + 1)) return items_[index_];
  if (name == "depth") return 1;
  if (name == "depth0") return 0;
  if (const Builtin* method = find_builtin(kMethods, name))
    return Value(runtime_.make<BoundBuiltin>(*method, *this));
  return std::nullopt;
}

Value Loop::cycle(const Value& self, Call& call) {
  const Items choices = call.take_positional();
  if (choices.empty()) throw Error("'cycle' needs something to cycle through");
  return choices[(static_cast<Loop&>(self.as_object()).index_ - 1) % choices.size()];
}

Value Loop::changed(const Value& self, Call& call) {
  const Value seen = call.take_positional();
  call.runtime().account_for(seen);
  return std::exchange(static_cast<Loop&>(self.as_object()).last_seen_, seen) != seen;
}

void Loop::filter_until(std::size_t count) {
  const Items& candidates = candidates_.as_items();
  while (items_.size() < count && tested_ < candidates.size()) {
    const Value& candidate = candidates[tested_++];
    if (condition_(candidate)) items_.push_back(candidate);
  }
}

bool Loop::has_at_least(std::size_t count) {
  filter_until(count);
  return items_.size() >= count;
}

std::size_t Loop::length() {
  filter_until(kMaxItems);
  return items_.size();
}

}  // namespace cleave::jinja
