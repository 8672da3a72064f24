#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "checkpoint/checkpoint.hpp"

// From the names of a language model's modules to those in a checkpoint.
namespace cleave::models {

using Renaming = std::pair<std::string_view, std::string_view>;  // from, to

/// Applies each in order, at its first match.
std::string renamed(std::string name, std::span<const Renaming> renamings);

/// Where a multimodal checkpoint keeps its language model.
struct Wrapping {
  std::string_view decoder = "model.";
  std::string_view head = "lm_head";

  std::string wrap(std::string name) const;
  std::string unwrap(std::string name) const;
};

Wrapping wrapping_of(const checkpoint::Checkpoint& checkpoint);

}  // namespace cleave::models
