#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/runtime.hpp"
#include "text/jinja/value.hpp"

namespace cleave::jinja {

/// The variables of the template, a macro call, a block or one loop iteration. Setting one never changes an
/// outer scope. Scopes are shared because a macro is a closure over the scope that defines it.
class Scope : public std::enable_shared_from_this<Scope> {
 public:
  explicit Scope(Runtime& runtime, std::shared_ptr<const Scope> outer = nullptr)
      : runtime_(runtime), outer_(std::move(outer)) {
    runtime_.reserve(sizeof(Scope));
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { runtime_.release(sizeof(Scope) + variables_.size() * sizeof(Variable)); }

  std::shared_ptr<Scope> open_inner() const { return std::make_shared<Scope>(runtime_, shared_from_this()); }

  const Value* find(std::string_view name) const {
    for (const auto& [known, value] : variables_) {
      if (known == name) return &value;
    }
    return outer_ ? outer_->find(name) : nullptr;
  }

  /// `name` must outlive the scope.
  void set(std::string_view name, Value value) {
    runtime_.check_limits();
    for (auto& [known, old_value] : variables_) {
      if (known == name) {
        old_value = std::move(value);
        return;
      }
    }
    add(name, std::move(value));
  }

  /// Like `set`, without the search, for a name that is not in this scope yet.
  void add(std::string_view name, Value value) {
    variables_.emplace_back(name, std::move(value));
    runtime_.reserve(sizeof(Variable));
  }

 private:
  using Variable = std::pair<std::string_view, Value>;

  Runtime& runtime_;
  std::shared_ptr<const Scope> outer_;
  std::vector<Variable> variables_;
};

}  // namespace cleave::jinja
