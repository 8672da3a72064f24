#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "text/jinja/value.hpp"

/// The algorithms of Python's `str`. A negative count means no limit, and None means white space.
namespace cleave::jinja {

constexpr std::size_t kNotFound = std::string_view::npos;

/// Returns a byte offset or kNotFound. Unlike std::string::find, it takes linear time on any input.
std::size_t find_text(std::string_view text, std::string_view needle, std::size_t from = 0);
std::size_t find_last_text(std::string_view text, std::string_view needle);

std::string_view strip_left(std::string_view text, const Value& characters = Value::none());
std::string_view strip_right(std::string_view text, const Value& characters = Value::none());
std::string_view strip(std::string_view text, const Value& characters = Value::none());

Items split(std::string_view text, const Value& separator, std::int64_t max_splits = -1);
Items split_lines(std::string_view text, bool keep_ends);
std::string replace(std::string_view text, std::string_view old, std::string_view with,
                    std::int64_t count = -1);
std::string reversed(std::string_view text);
std::string repeated(std::string_view text, std::int64_t count);

/// Consumes and decodes one string escape. `text` starts after the backslash, and must not be empty.
std::string take_escape(std::string_view& text);

}  // namespace cleave::jinja
