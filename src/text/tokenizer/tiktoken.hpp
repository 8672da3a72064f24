#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "text/tokenizer/components.hpp"
#include "text/tokenizer/pattern.hpp"

/// Kimi's tokenizer. Its files hold only the tokens. The rest is Python code in the checkpoint, which Cleave
/// never runs, and so has built in.
namespace cleave::tokenizer::tiktoken {

constexpr const char* kFile = "tiktoken.model";
constexpr const char* kTokenizerClass = "TikTokenTokenizer";

/// Each line of the file has a token in base64, and its rank, which is also its id. `named` are the special
/// tokens that tokenizer_config.json names.
Components read(const std::filesystem::path& file, const std::map<TokenId, AddedToken>& named);

/// Applied in turn, these split a text into the words that are merged.
std::vector<Pattern> word_patterns();

}  // namespace cleave::tokenizer::tiktoken
