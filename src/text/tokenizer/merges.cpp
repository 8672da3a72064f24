#include "text/tokenizer/merges.hpp"

#include <algorithm>
#include <functional>
#include <queue>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "text/tokenizer/budget.hpp"

namespace cleave::tokenizer {
namespace {

std::uint64_t key_of(TokenId left, TokenId right) {
  return (static_cast<std::uint64_t>(left) << 32) | static_cast<std::uint32_t>(right);
}

/// A merge is `["a", "b"]` or, in older files, `"a b"`.
std::pair<std::string_view, std::string_view> read_pair(const Field& merge) {
  if (merge.is_text()) {
    const std::string_view text = merge.text();
    if (std::ranges::count(text, ' ') != 1) merge.reject("must be two tokens with a space between them");
    return {text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)};
  }
  const std::vector<Field> parts = merge.elements();
  if (parts.size() != 2) merge.reject("must hold two tokens");
  return {parts[0].text(), parts[1].text()};
}

struct Candidate {
  std::int32_t rank;
  TokenId result;
  std::ptrdiff_t left;

  bool operator>(const Candidate& other) const {
    return std::tie(rank, left) > std::tie(other.rank, other.left);
  }
};

struct Neighbours {
  std::ptrdiff_t previous;
  std::ptrdiff_t next;
};

}  // namespace

Merges::Merges(const Field& list, const Vocabulary& vocabulary) {
  const std::vector<Field> merges = list.elements();
  rules_.reserve(merges.size());
  for (const Field& merge : merges) {
    if (merge.is_text() && merge.text().starts_with("#version")) continue;  // The heading of a merges.txt.
    const auto [left, right] = read_pair(merge);
    if (const auto missing = add(left, right, vocabulary))
      merge.reject(fmt::format("needs the token \"{}\", which the vocabulary lacks", *missing));
  }
}

Merges::Merges(const Vocabulary& vocabulary, const std::function<std::optional<int>(TokenId)>& rank_of) {
  std::size_t bytes = 0;
  for (const auto& [token, id] : vocabulary) bytes += token.size();
  Budget budget(bytes);
  for (const auto& [token, id] : vocabulary) {
    const std::optional<int> rank = rank_of(id);
    if (!rank) continue;
    budget.check_time();
    for (std::size_t cut = 1; cut < token.size(); ++cut) {
      const auto left = vocabulary.find(std::string_view(token).substr(0, cut));
      const auto right = left ? vocabulary.find(std::string_view(token).substr(cut)) : std::nullopt;
      if (left && right) rules_[key_of(*left, *right)] = {*rank, id};
    }
  }
}

std::optional<std::string> Merges::add(std::string_view left, std::string_view right,
                                       const Vocabulary& vocabulary) {
  std::string joined = std::string(left).append(right);
  const auto left_id = vocabulary.find(left), right_id = vocabulary.find(right),
             result = vocabulary.find(joined);
  if (!left_id) return std::string(left);
  if (!right_id) return std::string(right);
  if (!result) return joined;
  rules_[key_of(*left_id, *right_id)] = {next_rank_++, *result};
  return std::nullopt;
}

const Merges::Rule* Merges::find(TokenId left, TokenId right) const {
  const auto entry = rules_.find(key_of(left, right));
  return entry == rules_.end() ? nullptr : &entry->second;
}

std::size_t Merges::apply(std::span<TokenId> word) const {
  constexpr TokenId kAbsorbed = -1;
  const std::ptrdiff_t size = std::ssize(word);
  if (size < 2) return size;

  std::vector<Neighbours> links(size);
  const auto rule_at = [&](std::ptrdiff_t left) -> const Rule* {
    if (left < 0 || word[left] == kAbsorbed || links[left].next == size) return nullptr;
    return find(word[left], word[links[left].next]);
  };
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto offer = [&](std::ptrdiff_t left) {
    if (const Rule* rule = rule_at(left)) queue.push({rule->rank, rule->result, left});
  };
  for (std::ptrdiff_t i = 0; i < size; ++i) {
    links[i] = {i - 1, i + 1};
    offer(i);
  }

  while (!queue.empty()) {
    const Candidate best = queue.top();
    queue.pop();
    const Rule* rule = rule_at(best.left);
    if (rule == nullptr || rule->result != best.result) continue;  // An earlier merge took one of the two.
    Neighbours& merged = links[best.left];
    word[best.left] = best.result;
    word[merged.next] = kAbsorbed;
    merged.next = links[merged.next].next;
    if (merged.next < size) links[merged.next].previous = best.left;
    offer(merged.previous);
    offer(best.left);
  }
  return std::remove(word.begin(), word.end(), kAbsorbed) - word.begin();
}

}  // namespace cleave::tokenizer
