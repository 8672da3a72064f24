#include "models/tensor_names.hpp"

namespace cleave::models {
namespace {

std::string with_prefixes(std::string name, Wrapping from, Wrapping to) {
  if (name.starts_with(from.decoder)) return name.replace(0, from.decoder.size(), to.decoder);
  if (name.starts_with(from.head)) return name.replace(0, from.head.size(), to.head);
  return name;
}

}  // namespace

std::string renamed(std::string name, std::span<const Renaming> renamings) {
  for (const auto& [from, to] : renamings) {
    if (const std::size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
  }
  return name;
}

std::string Wrapping::wrap(std::string name) const { return with_prefixes(std::move(name), {}, *this); }
std::string Wrapping::unwrap(std::string name) const { return with_prefixes(std::move(name), *this, {}); }

Wrapping wrapping_of(const checkpoint::Checkpoint& checkpoint) {
  for (const Wrapping wrapping : {Wrapping{}, Wrapping{"model.language_model."},
                                  Wrapping{"language_model.model.", "language_model.lm_head"}}) {
    if (checkpoint.contains(wrapping.wrap("model.embed_tokens.weight"))) return wrapping;
  }
  return {};
}

}  // namespace cleave::models
