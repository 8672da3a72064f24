#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/token.hpp"

namespace cleave::tokenizer {

/// Maps tokens, as tokenizer.json writes them, to their ids.
class Vocabulary {
 public:
  void reserve(std::size_t count) { ids_.reserve(count); }
  void add(std::string_view token, TokenId id) {
    ids_.emplace(token, id);
    longest_token_bytes_ = std::max(longest_token_bytes_, token.size());
  }

  std::optional<TokenId> find(std::string_view token) const {
    const auto entry = ids_.find(token);
    return entry == ids_.end() ? std::nullopt : std::optional(entry->second);
  }

  std::size_t size() const { return ids_.size(); }
  std::size_t longest_token_bytes() const { return longest_token_bytes_; }
  auto begin() const { return ids_.begin(); }
  auto end() const { return ids_.end(); }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, TokenId, Hash, std::equal_to<>> ids_;
  std::size_t longest_token_bytes_ = 0;
};

}  // namespace cleave::tokenizer
