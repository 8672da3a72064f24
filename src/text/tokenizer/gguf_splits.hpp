#pragma once

#include <string_view>
#include <vector>

#include "gguf/metadata.hpp"
#include "text/tokenizer/pattern.hpp"

namespace cleave::tokenizer {

/// What a GGUF file leaves out of a byte-level tokenizer. It holds only a name, in `tokenizer.ggml.pre`.
struct GgufSplit {
  enum class Merging {
    by_list,
    whole_word_first,  // `ignore_merges`
    by_id,             // as tiktoken does
  };

  std::string_view name;
  /// Applied in turn, these split a text into the words that are merged.
  std::vector<Pattern> (*patterns)();
  Merging merging = Merging::by_list;
  // These two are for files that lack the keys.
  bool is_nfc = false;
  bool adds_bos = false;
};

/// Throws an Error that names the split if Cleave lacks it.
const GgufSplit& find_split(const gguf::Metadata& metadata);

}  // namespace cleave::tokenizer
