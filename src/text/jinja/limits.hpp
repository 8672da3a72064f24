#pragma once

#include <cstddef>
#include <string>
#include <string_view>

/// Templates come with downloaded models and their input from clients, so everything they do is bounded.
namespace cleave::jinja {

/// Of one value with all that it holds, and of the output.
constexpr std::size_t kMaxValueBytes = std::size_t{128} << 20;
/// Of all the values that one rendering keeps at once.
constexpr std::size_t kMaxLiveBytes = std::size_t{512} << 20;
constexpr std::size_t kMaxItems = std::size_t{1} << 20;
constexpr int kMaxValueDepth = 200;
/// Of brackets and tags in the source.
constexpr int kMaxSyntaxDepth = 100;
/// Of an expression's tree, which a chain like `a.b.c` deepens without any bracket.
constexpr int kMaxExpressionHeight = 500;
/// Of expressions, statements and macro calls in progress.
constexpr int kMaxRenderDepth = 1000;
/// Processor time, so that a busy machine fails no request.
constexpr int kMaxRenderSeconds = 5;

void check_byte_count(std::size_t bytes);
void check_item_count(std::size_t count);
/// For text that can grow faster than its inputs.
void append_checked(std::string& text, std::string_view piece);

}  // namespace cleave::jinja
