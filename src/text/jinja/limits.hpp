#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/processor_deadline.hpp"

/// Templates come with downloaded models and their input from clients, so everything they do is bounded.
namespace cleave::jinja {

constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
/// Of one value with all that it holds, and of the output.
constexpr std::size_t kMaxValueBytes = (std::size_t{128} << 20) / kLimitDivisor;
/// Of all the values that one rendering keeps at once.
constexpr std::size_t kMaxLiveBytes = (std::size_t{512} << 20) / kLimitDivisor;
constexpr std::size_t kMaxItems = (std::size_t{1} << 20) / kLimitDivisor;
/// Of one call. Each call in progress holds a copy.
constexpr std::size_t kMaxArguments = 2048;
constexpr int kMaxValueDepth = 200;
/// Of brackets and tags in the source.
constexpr int kMaxSyntaxDepth = 100;
/// Of an expression's tree, which a chain like `a.b.c` deepens without any bracket.
constexpr int kMaxExpressionHeight = 500;
/// Of expressions, statements and macro calls in progress.
constexpr int kMaxRenderDepth = 1000;
/// Of processor time. ThreadSanitizer copies so slowly that time would run out before memory does.
#ifdef __SANITIZE_THREAD__
constexpr double kMaxRenderSeconds = 40;
#else
constexpr double kMaxRenderSeconds = 5.0 / kLimitDivisor;
#endif

void check_byte_count(std::size_t bytes);
void check_item_count(std::size_t count);
/// For text that can grow faster than its inputs.
void append_checked(std::string& text, std::string_view piece);

}  // namespace cleave::jinja
