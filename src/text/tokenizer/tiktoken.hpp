#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/vocabulary.hpp"

/// Kimi's tokenizer. Its files hold only the tokens. The rest is Python code in the checkpoint, which Cleave
/// never runs, and so has built in.
namespace cleave::tokenizer::tiktoken {

constexpr const char* kFile = "tiktoken.model";
constexpr const char* kTokenizerClass = "TikTokenTokenizer";

/// Each line of the file has a token in base64, and its rank, which is also its id. The result spells the
/// tokens as ByteLevel does.
Vocabulary read_ranks(const std::filesystem::path& file);

/// The tokens that tokenizer_config.json names, and a placeholder for each reserved id that it leaves out.
std::map<TokenId, AddedToken> special_tokens(const std::map<TokenId, AddedToken>& named, TokenId first_id);

/// Applied in turn, these split a text into the words that are merged.
std::vector<Pattern> word_patterns();

}  // namespace cleave::tokenizer::tiktoken
