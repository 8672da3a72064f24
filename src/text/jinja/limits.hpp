#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/processor_deadline.hpp"

/// The sandbox's limits. Templates come with downloads and their input from clients, so neither is trusted.
namespace cleave::jinja {

constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
/// Bounds one value with everything nested in it, and the rendered output.
constexpr std::size_t kMaxValueBytes = (std::size_t{128} << 20) / kLimitDivisor;
/// Bounds the total of the values that are alive at once in one rendering.
constexpr std::size_t kMaxLiveBytes = (std::size_t{512} << 20) / kLimitDivisor;
constexpr std::size_t kMaxItems = (std::size_t{1} << 20) / kLimitDivisor;
/// Per call. Each call in progress holds a copy of its arguments.
constexpr std::size_t kMaxArguments = 2048;
constexpr int kMaxValueDepth = 200;
/// Nesting of brackets and tags in the source.
constexpr int kMaxSyntaxDepth = 100;
/// Height of an expression's AST, which a chain like `a.b.c` raises without any bracket.
constexpr int kMaxExpressionHeight = 500;
/// Nesting of the expressions, statements and macro calls in progress.
constexpr int kMaxRenderDepth = 1000;
/// CPU time. ThreadSanitizer copies so slowly that time would run out before memory does.
#ifdef __SANITIZE_THREAD__
constexpr double kMaxRenderSeconds = 40;
#else
constexpr double kMaxRenderSeconds = 5.0 / kLimitDivisor;
#endif

inline void check_byte_count(std::size_t bytes) {
  if (bytes > kMaxValueBytes) throw Error("a value grows beyond {} MiB", kMaxValueBytes >> 20);
}

inline void check_item_count(std::size_t count) {
  if (count > kMaxItems) throw Error("a list grows beyond {} items", kMaxItems);
}

/// Appends within kMaxValueBytes. Use it wherever a text can grow faster than its inputs.
inline void append_checked(std::string& text, std::string_view piece) {
  check_byte_count(text.size() + piece.size());
  text += piece;
}

}  // namespace cleave::jinja
