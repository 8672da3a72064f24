#include "gguf/tokens.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

namespace cleave::gguf {
namespace {

constexpr std::string_view kTextsKey = "tokenizer.ggml.tokens";
constexpr std::string_view kTypesKey = "tokenizer.ggml.token_type";

/// Tokens that end a turn or a document, and then those that end a fill-in-the-middle completion.
constexpr auto kEndTexts = std::to_array<std::string_view>({"</s>",
                                                            "<eos>",
                                                            "<EOT>",
                                                            "[EOS]",
                                                            "[EOT]",
                                                            "<end_of_turn>",
                                                            "<|end|>",
                                                            "<|endoftext|>",
                                                            "<|end_of_text|>",
                                                            "<|eom_id|>",
                                                            "<|eot|>",
                                                            "<|eot_id|>",
                                                            "<|im_end|>",
                                                            "<｜end▁of▁sentence｜>",
                                                            "<PAD>",
                                                            "[PAD]",
                                                            "<fim-pad>",
                                                            "<fim_pad>",
                                                            "<|fim_pad|>",
                                                            "<REPO>",
                                                            "<fim-repo>",
                                                            "<reponame>",
                                                            "<|fim_repo|>",
                                                            "<|repo_name|>",
                                                            "<|file_sep|>"});

}  // namespace

bool Tokens::are_in(const Metadata& metadata) { return metadata.has(kTextsKey); }

Tokens::Tokens(Metadata metadata) : metadata_(std::move(metadata)) {
  for (const std::string_view text : metadata_.get_array<std::string_view>(kTextsKey))
    tokens_.push_back({text});
  if (!metadata_.has(kTypesKey)) return;
  const std::vector<int> types = metadata_.get_array<int>(kTypesKey);
  if (types.size() != tokens_.size())
    throw metadata_.error(kTypesKey,
                          fmt::format("has {} entries for {} tokens", types.size(), tokens_.size()));
  for (std::size_t id = 0; id < types.size(); ++id) {
    if (types[id] < static_cast<int>(TokenType::normal) || types[id] > static_cast<int>(TokenType::byte))
      throw metadata_.error(kTypesKey, fmt::format("gives token {} the unknown type {}", id, types[id]));
    tokens_[id].type = static_cast<TokenType>(types[id]);
  }
}

std::optional<TokenId> Tokens::with_role(std::string_view role) const {
  // Some converters write -1, or 2^32 - 1, for none.
  const auto id = metadata_.get_or<std::int64_t>(fmt::format("tokenizer.ggml.{}_token_id", role), -1);
  return id >= 0 && id < std::ssize(tokens_) ? std::optional(static_cast<TokenId>(id)) : std::nullopt;
}

std::vector<TokenId> Tokens::end_of_generation() const {
  std::vector<TokenId> ids;
  for (const char* role : {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
    if (const auto id = with_role(role)) ids.push_back(*id);
  }
  // Only added tokens count, as Qwen's vocabulary has "</s>" as an ordinary piece of HTML.
  for (TokenId id = 0; id < std::ssize(tokens_); ++id) {
    if (tokens_[id].is_added() && std::ranges::count(kEndTexts, tokens_[id].text) > 0) ids.push_back(id);
  }
  return ids;
}

}  // namespace cleave::gguf
