#include "text/tokenizer/decoder.hpp"

#include <limits>

#include "text/tokenizer/byte_spelling.hpp"
#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"

namespace cleave::tokenizer {
namespace {

std::string join_with_spaces(std::string_view token, bool is_first, Budget& /*budget*/) {
  return std::string(is_first ? "" : " ").append(token);
}

std::string decode_byte_level(std::string_view token, bool /*is_first*/, Budget& /*budget*/) {
  return from_byte_level(token).value_or(std::string(token));
}

std::string decode_byte_fallback(std::string_view token, bool /*is_first*/, Budget& /*budget*/) {
  return from_byte_fallback(token).value_or(std::string(token));
}

auto decode_metaspace(const Metaspace& meta) {
  const bool was_prepended = meta.prepend != Metaspace::Prepend::never;
  return [was_prepended, pattern = literal_pattern(meta.replacement)](std::string_view token, bool is_first,
                                                                      Budget& budget) {
    return replace_all(token, pattern, is_first && was_prepended ? "" : " ", budget);
  };
}

}  // namespace

Decoder::Decoder(const Field& component) {
  if (!component.is_set()) steps_.emplace_back(join_with_spaces);
  Phase phase = Phase::tokens;
  for (const Field& step : flatten_sequence(component, "decoders")) phase = add_step(step, phase);
}

Decoder::Phase Decoder::add_step(const Field& step, Phase phase) {
  const std::string_view type = step["type"].text();
  if (type == "Replace" && phase == Phase::tokens) {
    steps_.emplace_back([replace = read_replace(step)](std::string_view token, bool, Budget& budget) {
      return replace(token, budget);
    });
    return Phase::tokens;
  }
  if (type == "Metaspace" && phase == Phase::tokens) {
    steps_.emplace_back(decode_metaspace(Metaspace(step)));
    return Phase::tokens;
  }
  if (type == "ByteFallback" && phase == Phase::tokens) {
    steps_.emplace_back(decode_byte_fallback);
    return Phase::bytes;
  }
  if (type == "ByteLevel" && phase == Phase::tokens) {
    steps_.emplace_back(decode_byte_level);
    return Phase::fused;
  }
  if (type == "Fuse" && phase != Phase::stripped) return Phase::fused;
  if (type == "Strip" && phase == Phase::fused) {
    if (step["stop"].number() != 0) step["stop"].refuse("Strip at the start of the text");
    stripped_ = step["content"].character();
    max_stripped_ = step["start"].integer_below(std::numeric_limits<int>::max());
    return Phase::stripped;
  }
  step["type"].refuse("these in this order: Replace and Metaspace, ByteFallback or ByteLevel, Fuse, Strip");
}

std::string Decoder::bytes_of(std::string_view token, bool is_first, Budget& budget) const {
  std::string bytes(token);
  for (const auto& step : steps_) bytes = step(bytes, is_first, budget);
  return bytes;
}

}  // namespace cleave::tokenizer
