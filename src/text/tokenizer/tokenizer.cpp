#include "text/tokenizer/tokenizer.hpp"

#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/strings.hpp"
#include "base/utf8.hpp"
#include "gguf/file_set.hpp"
#include "gguf/tokens.hpp"
#include "text/tokenizer/gguf_tokenizer.hpp"
#include "text/tokenizer/incremental_decoder.hpp"
#include "text/tokenizer/pipeline.hpp"
#include "text/tokenizer/tiktoken.hpp"

namespace cleave::tokenizer {
namespace {

void refuse_other_formats(const std::filesystem::path& folder) {
  if (is_listed(folder / tiktoken::kFile)) {
    throw Error(
        "{} has {} but no tokenizer.json; Cleave knows how to split text for that file only if "
        "tokenizer_config.json has Kimi's tokenizer_class, {}",
        folder.string(), tiktoken::kFile, tiktoken::kTokenizerClass);
  }
  for (const char* name : {"tokenizer.model", "tekken.json", "vocab.json", "vocab.txt"}) {
    if (is_listed(folder / name)) {
      throw Error(
          "{} has {} but no tokenizer.json, and Cleave does not implement that format; "
          "transformers' `AutoTokenizer.save_pretrained` writes a tokenizer.json",
          folder.string(), name);
    }
  }
}

struct TokenizerConfig {
  std::map<TokenId, AddedToken> added_tokens;
  bool is_tiktoken = false;
};

TokenizerConfig read_tokenizer_config(const std::filesystem::path& file) {
  TokenizerConfig config;
  if (!is_listed(file)) return config;
  Field::read(file, [&](const Field& root) {
    const Field name = root["tokenizer_class"];
    config.is_tiktoken = name.is_text() && name.text() == tiktoken::kTokenizerClass;
    const Field table = root["added_tokens_decoder"];
    if (!table.is_set()) return;
    for (const auto& [key, entry] : table.members()) {
      const auto id = parse_number<TokenId>(key);
      if (!id || *id < 0) entry.reject("must have a token id as its key");
      config.added_tokens.emplace(*id, entry);
    }
  });
  return config;
}

/// Some checkpoints list tokens in tokenizer_config.json alone, and transformers adds them by rising id.
std::vector<AddedToken> all_added_tokens(const Field& list,
                                         const std::map<TokenId, AddedToken>& added_by_config) {
  std::vector<AddedToken> tokens;
  for (const Field& entry : list.is_set() ? list.elements() : std::vector<Field>()) {
    entry["id"].check_id();  // AddedTokens assigns the ids itself.
    tokens.emplace_back(entry);
  }
  for (const auto& [id, token] : added_by_config) tokens.push_back(token);
  return tokens;
}

}  // namespace

Tokenizer::Pipeline::Pipeline(const Field& root, const std::map<TokenId, AddedToken>& added_by_config)
    : model(root["model"]),
      normalizer(root["normalizer"]),
      pre_tokenizer(root["pre_tokenizer"]),
      added(all_added_tokens(root["added_tokens"], added_by_config), model.vocabulary(), normalizer),
      decoder(root["decoder"]) {
  decode_all_tokens();
  post_processor =
      read_post_processor(root["post_processor"], [&](TokenId id) { return token(id) != nullptr; });
}

Tokenizer::Pipeline::Pipeline(Components components)
    : model(std::move(components.model)),
      normalizer(std::move(components.normalizer)),
      pre_tokenizer(std::move(components.pre_tokenizer)),
      added(std::move(components.added), normalizer),
      decoder(std::move(components.decoder)),
      post_processor(std::move(components.post_processor)) {
  decode_all_tokens();
  // Only `tokenizers` takes the characters of an added token for bytes.
  for (const auto& [id, entry] : added.by_id())
    tokens_by_id[id] = Token{entry.content, entry.content, entry.special};
}

void Tokenizer::Pipeline::decode_all_tokens() {
  std::size_t content_bytes = 0;
  for (const auto& [content, id] : model.vocabulary()) content_bytes += content.size();
  for (const auto& [id, entry] : added.by_id()) content_bytes += entry.content.size();
  Budget budget(2 * content_bytes);
  const auto enter = [&](TokenId id, std::string_view content, bool special) {
    if (id >= std::ssize(tokens_by_id)) tokens_by_id.resize(id + 1);
    tokens_by_id[id] = Token{decoder.bytes_of(content, /*is_first=*/false, budget),
                             decoder.bytes_of(content, /*is_first=*/true, budget), special};
  };
  for (const auto& [content, id] : model.vocabulary()) enter(id, content, false);
  for (const auto& [id, entry] : added.by_id()) enter(id, entry.content, entry.special);
}

const Tokenizer::Pipeline::Token* Tokenizer::Pipeline::token(TokenId id) const {
  if (id < 0 || id >= std::ssize(tokens_by_id)) return nullptr;
  const std::optional<Token>& slot = tokens_by_id[id];
  return slot ? &*slot : nullptr;
}

Tokenizer Tokenizer::load(const std::filesystem::path& model) {
  Tokenizer tokenizer;
  if (gguf::is_gguf(model)) {
    tokenizer.pipeline_ = std::make_shared<Pipeline>(read_gguf_tokenizer(gguf::FileSet(model).metadata()));
    return tokenizer;
  }
  const TokenizerConfig config = read_tokenizer_config(model / "tokenizer_config.json");
  // A tokenizer.json beside it is a conversion, and not what the model's authors run.
  if (config.is_tiktoken && is_listed(model / tiktoken::kFile)) {
    tokenizer.pipeline_ =
        std::make_shared<Pipeline>(tiktoken::read(model / tiktoken::kFile, config.added_tokens));
    return tokenizer;
  }
  const std::filesystem::path file = model / "tokenizer.json";
  if (!is_listed(file)) refuse_other_formats(model);
  Field::read(file, [&](const Field& root) {
    tokenizer.pipeline_ = std::make_shared<Pipeline>(root, config.added_tokens);
  });
  return tokenizer;
}

bool Tokenizer::is_in(const std::filesystem::path& model) {
  if (gguf::is_gguf(model)) return gguf::Tokens::are_in(gguf::FileSet(model).metadata());
  return is_listed(model / "tokenizer.json") || is_listed(model / tiktoken::kFile);
}

std::vector<TokenId> Tokenizer::Pipeline::encode(std::string_view text, bool add_special_tokens,
                                                 int max_tokens, const Hooks& hooks) const {
  struct TokenLimitReached : std::exception {};
  Budget budget(text.size());
  std::vector<TokenId> ids;
  const PieceSink merge = [&](Piece word) {
    hooks.append_word(word.text, ids);
    if (std::ssize(ids) > max_tokens) throw TokenLimitReached();
  };
  const PieceSink split = [&](Piece normal) {
    if (!hooks.restore) return pre_tokenizer.split(normal, budget, merge);
    const std::string restored = hooks.restore(normal.text);
    if (!restored.empty()) pre_tokenizer.split({restored, normal.is_first}, budget, merge);
  };
  const PieceSink normalize = [&](Piece raw) {
    hooks.added.in_normalized_text().split({normalizer.apply(raw.text, budget), raw.is_first}, budget, ids,
                                           split);
  };

  if (add_special_tokens) ids = post_processor.before;
  try {
    hooks.added.in_raw_text().split({replace_invalid_utf8(text), /*is_first=*/true}, budget, ids, normalize);
  } catch (const TokenLimitReached&) {
    return ids;
  }
  if (add_special_tokens) ids.insert(ids.end(), post_processor.after.begin(), post_processor.after.end());
  return ids;
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens, int max_tokens) const {
  const auto append_word = [&](std::string_view word, std::vector<TokenId>& ids) {
    pipeline_->model.append_word(word, ids, max_tokens);
  };
  return pipeline_->encode(text, add_special_tokens, max_tokens,
                           {.added = pipeline_->added, .append_word = append_word});
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  IncrementalDecoder decoder(*this, skip_special_tokens);
  std::string text;
  for (const TokenId id : ids) text += decoder.push(id);
  text += decoder.finish();
  return text;
}

std::string Tokenizer::token_bytes(TokenId id) const {
  const Pipeline::Token* token = pipeline_->token(id);
  return token == nullptr ? std::string() : token->bytes;
}

bool Tokenizer::is_special(TokenId id) const {
  const Pipeline::Token* token = pipeline_->token(id);
  return token != nullptr && token->special;
}

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  if (const auto id = pipeline_->added.vocabulary().find(token)) return id;
  return pipeline_->model.vocabulary().find(token);
}

}  // namespace cleave::tokenizer
