#pragma once

#include <map>

#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/bpe_model.hpp"
#include "text/tokenizer/decoder.hpp"
#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/post_processor.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"

namespace cleave::tokenizer {

/// A tokenizer from another file than a tokenizer.json. Its added tokens have their ids already, and each
/// decodes to its own text.
struct Components {
  BpeModel model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  std::map<TokenId, AddedToken> added;
  Decoder decoder;
  PostProcessor post_processor;
};

}  // namespace cleave::tokenizer
