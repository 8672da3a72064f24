#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/budget.hpp"
#include "text/tokenizer/field.hpp"

namespace cleave::tokenizer {

struct Match {
  std::size_t begin;
  std::size_t end;
};

/// Finds all matches in valid UTF-8, from the left and without overlap. Any thread may call it.
using Pattern = std::function<std::vector<Match>(std::string_view, Budget&)>;

Pattern literal_pattern(std::string_view literal);
/// Each character for which `matches` holds is a match of its own.
Pattern character_pattern(bool (*matches)(char32_t));
/// `source` is in Oniguruma's syntax.
Pattern regex_pattern(std::string_view source);
/// Reads `{"String": ...}` or `{"Regex": ...}`.
Pattern read_pattern(const Field& field);

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view replacement,
                        Budget& budget);

}  // namespace cleave::tokenizer
