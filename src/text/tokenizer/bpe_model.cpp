#include "text/tokenizer/bpe_model.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include <fmt/core.h>

#include "base/utf8.hpp"
#include "text/tokenizer/byte_spelling.hpp"

namespace cleave::tokenizer {
namespace {

void require_plain_bpe(const Field& model) {
  if (const Field type = model["type"]; type.is_set()) {
    if (type.text() != "BPE") type.refuse("BPE");
  } else if (!model["merges"].is_set()) {  // Early files name no type.
    model.reject("has no merges, as in Unigram, WordPiece and WordLevel; Cleave implements BPE");
  }
  if (const Field dropout = model["dropout"]; dropout.is_set() && dropout.number() != 0) {
    dropout.refuse("BPE without dropout");
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[key].is_set() && !model[key].text().empty()) model[key].refuse("BPE without word markers");
  }
}

Vocabulary read_vocabulary(const Field& model) {
  require_plain_bpe(model);
  const auto entries = model["vocab"].members();
  if (entries.empty()) model["vocab"].reject("is empty");
  Vocabulary vocabulary;
  vocabulary.reserve(entries.size());
  std::vector<bool> is_taken;
  for (const auto& [token, field] : entries) {
    const TokenId id = field.id();
    if (id >= std::ssize(is_taken)) is_taken.resize(id + 1);
    if (is_taken[id]) field.reject(fmt::format("is {}, which is another token's id too", id));
    is_taken[id] = true;
    vocabulary.add(token, id);
  }
  return vocabulary;
}

BpeModel::Options read_options(const Field& model, const Vocabulary& vocabulary) {
  BpeModel::Options options{.ignore_merges = model["ignore_merges"].flag_or(false),
                            .byte_fallback = model["byte_fallback"].flag_or(false),
                            .fuse_unknown = model["fuse_unk"].flag_or(false)};
  if (const Field unknown = model["unk_token"]; unknown.is_set()) {
    options.unknown_id = vocabulary.find(unknown.text());
    if (!options.unknown_id)
      unknown.reject(fmt::format("is \"{}\", which the vocabulary lacks", unknown.text()));
  }
  return options;
}

}  // namespace

BpeModel::BpeModel(const Field& model)
    : vocabulary_(read_vocabulary(model)),
      merges_(model["merges"], vocabulary_),
      options_(read_options(model, vocabulary_)) {}

BpeModel::BpeModel(Vocabulary vocabulary, Merges merges, const Options& options)
    : vocabulary_(std::move(vocabulary)), merges_(std::move(merges)), options_(options) {}

BpeModel::ByteIds BpeModel::find_byte_ids() const {
  ByteIds ids;
  if (!options_.byte_fallback) return ids;
  for (int byte = 0; byte < 256; ++byte) ids[byte] = vocabulary_.find(to_byte_fallback(byte));
  return ids;
}

void BpeModel::append_word(std::string_view word, std::vector<TokenId>& ids, int max_ids) const {
  // A prefix of `enough` bytes already exceeds `max_ids`, unless unknown characters are fused or dropped.
  const std::size_t start = ids.size();
  const std::size_t room = std::max<std::ptrdiff_t>(max_ids - std::ssize(ids), 0);
  if (const std::size_t enough = (room + 2) * vocabulary_.longest_token_bytes(); word.size() > enough) {
    const std::string_view head = word.substr(0, enough);
    append_merged(head.substr(0, head.size() - incomplete_utf8_size(head)), ids);
    if (std::ssize(ids) > max_ids) return;
    ids.resize(start);
  }
  append_merged(word, ids);
}

bool BpeModel::is_fallback(TokenId id) const {
  return id == options_.unknown_id || std::ranges::find(byte_ids_, id) != byte_ids_.end();
}

void BpeModel::append_merged(std::string_view word, std::vector<TokenId>& ids) const {
  if (const auto whole = options_.ignore_merges ? vocabulary_.find(word) : std::nullopt) {
    ids.push_back(*whole);
    return;
  }
  const std::size_t start = ids.size();
  append_characters(word, ids);
  ids.resize(start + merges_.apply(std::span(ids).subspan(start)));
}

void BpeModel::append_characters(std::string_view word, std::vector<TokenId>& ids) const {
  // As in `tokenizers`, the unknown token is held back until the next known character, and a model without
  // one drops unknown characters.
  bool unknown_is_pending = false;
  const auto flush_unknown = [&] {
    if (unknown_is_pending && options_.unknown_id) ids.push_back(*options_.unknown_id);
    unknown_is_pending = false;
  };
  while (!word.empty()) {
    const std::string_view character = word.substr(0, first_character(word).size);
    word.remove_prefix(character.size());
    if (const auto id = vocabulary_.find(character)) {
      flush_unknown();
      ids.push_back(*id);
    } else if (!append_bytes(character, ids)) {
      if (!options_.fuse_unknown) flush_unknown();
      unknown_is_pending = true;
    }
  }
  flush_unknown();
}

bool BpeModel::append_bytes(std::string_view character, std::vector<TokenId>& ids) const {
  const std::size_t start = ids.size();
  for (const char byte : character) {
    const std::optional<TokenId> id = byte_ids_[static_cast<unsigned char>(byte)];
    if (!id) {
      ids.resize(start);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

}  // namespace cleave::tokenizer
