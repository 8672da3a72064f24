#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/budget.hpp"
#include "text/tokenizer/field.hpp"

namespace cleave::tokenizer {

/// The `normalizer` component, which rewrites text before the pre-tokenizer splits it.
class Normalizer {
 public:
  using Step = std::function<std::string(std::string_view, Budget&)>;

  explicit Normalizer(const Field& component);

  std::string apply(std::string_view text, Budget& budget) const;

 private:
  std::vector<Step> steps_;
};

/// Replace is both a normalizer and a decoder.
Normalizer::Step read_replace(const Field& step);

}  // namespace cleave::tokenizer
