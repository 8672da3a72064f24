#pragma once

#include "gguf/metadata.hpp"
#include "text/tokenizer/components.hpp"

namespace cleave::tokenizer {

/// Rebuilds the tokenizer that a GGUF file was converted from: byte-level BPE, or SentencePiece's BPE.
Components read_gguf_tokenizer(const gguf::Metadata& metadata);

}  // namespace cleave::tokenizer
