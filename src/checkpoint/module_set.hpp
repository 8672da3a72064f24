#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.hpp"

namespace cleave::checkpoint {

/// The modules that a quantisation config names. A pattern is one of three things:
///
///   re:.*self_attn.*    a regular expression for the start of a name, as in compressed-tensors
///   model.layers.61*    a glob for a whole name, as in ModelOpt
///   mlp.experts         some consecutive parts of a name, and so a module with all that is inside it
///
/// A wrapper's `language_model.` counts in neither, as configs and checkpoints do not always agree on it.
class ModuleSet {
 public:
  explicit ModuleSet(std::span<const std::string> patterns);

  bool empty() const { return names_.empty() && globs_.empty() && expressions_.empty(); }
  bool contains(std::string module) const;

 private:
  struct Glob {
    std::string pattern;
    std::string prefix;  // up to its first wildcard
  };

  bool names_part_of(std::string_view module) const;

  std::set<std::string, std::less<>> names_;
  std::vector<Glob> globs_;
  std::vector<tokenizer::Pattern> expressions_;
};

}  // namespace cleave::checkpoint
