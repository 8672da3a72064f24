#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "base/processor_deadline.hpp"
#include "text/jinja/object.hpp"

namespace cleave::jinja {

/// Owns the objects of one rendering and enforces its limits. It outlives every value of that rendering.
class Runtime {
 public:
  /// Held while an expression or statement runs. It records the line and bounds the recursion depth.
  class Frame {
   public:
    Frame(Runtime& runtime, int line);
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame() { --runtime_.depth_; }

   private:
    Runtime& runtime_;
  };

  Runtime();
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  /// The line of the latest Frame, for error messages.
  int line() const { return line_; }

  template <typename Type, typename... Args>
  Type& make(Args&&... args) {
    reserve(sizeof(Type));
    return static_cast<Type&>(*objects_.emplace_back(std::make_unique<Type>(std::forward<Args>(args)...)));
  }

  /// Charges a value to the memory limit. Call it on every result, and on the values a builtin accumulates.
  void account_for(const Value& result);
  /// Charges memory until it is released, or the rendering ends.
  void reserve(std::size_t bytes);
  void release(std::size_t bytes) { live_bytes_ -= bytes; }
  /// Throws if memory or time has run out. Call it in any loop whose work is more than linear in its input.
  void check_limits();

 private:
  ProcessorDeadline deadline_;
  std::size_t live_bytes_ = 0;
  int depth_ = 0;
  int line_ = 1;
  std::vector<std::unique_ptr<Object>> objects_;
};

}  // namespace cleave::jinja
