#include "speculation/lookup_drafter.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace cleave::speculation {
namespace {

constexpr int kSureMatch = 16;  // no longer one is looked for
constexpr int kLongMatch = 8;
constexpr int kReach = 1 << 15;  // how far from its anchor a prediction is searched

// After a match of 0, 1, 2, 3, 4 to 7, 8 to 15, and more tokens.
constexpr Acceptance::Priors kNgramPriors = {0.01, 0.1, 0.25, 0.4, 0.55, 0.8, 0.95};
constexpr Acceptance::Priors kPredictionPriors = {0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.97};

int level_of(int matched) {
  const auto octave = static_cast<int>(std::bit_width(static_cast<unsigned>(matched)));
  return std::min({matched, octave + 1, Acceptance::kLevels - 1});
}

}  // namespace

LookupDrafter::LookupDrafter(int prompt_tokens, std::vector<TokenId> prediction)
    : prediction_(std::move(prediction)),
      acceptance_(is_ngram() ? kNgramPriors : kPredictionPriors),
      first_matched_(is_ngram() ? 0 : prompt_tokens),
      observed_(prompt_tokens) {}

void LookupDrafter::observe(std::span<const TokenId> tokens) {
  if (observed_ == std::ssize(tokens)) return;
  const std::span text = text_of(tokens);
  bool was_drafted = std::exchange(has_observed_, true) && has_guess();
  for (; observed_ < std::ssize(tokens); ++observed_, ++next_) {
    const bool is_hit = next_ < std::ssize(text) && text[next_] == tokens[observed_];
    if (was_drafted && next_ < std::ssize(text)) acceptance_.record(level_of(matched_), is_hit);
    was_drafted &= is_hit;
    matched_ = is_hit ? matched_ + 1 : 0;
    if (matched_ >= kLongMatch) anchor_ = next_;
  }
  if (next_ >= std::ssize(text)) matched_ = 0;
  if (matched_ < kSureMatch) search(text, tokens.subspan(first_matched_));
}

/// Of the longest matches it takes the first after the anchor, as that is where a copy goes on after an edit.
/// For n-grams, a scan costs far less than attention over the same tokens, so there is no index.
void LookupDrafter::search(std::span<const TokenId> text, std::span<const TokenId> tokens) {
  const std::ptrdiff_t reach = is_ngram() ? std::ssize(text) : kReach;
  const auto anchor = std::min(text.begin() + anchor_, text.end() - 1);  // nothing follows the last token
  const auto first = anchor - std::min(reach, anchor - text.begin());
  const auto last = anchor + std::min(reach, text.end() - 1 - anchor);
  for (auto [place, end] : {std::pair{anchor, last}, {first, anchor}}) {
    while (matched_ < kSureMatch) {
      place = std::find(place, end, tokens.back());
      if (place == end) break;
      const std::span before(text.begin(), ++place);
      const std::span latest = tokens.last(std::min<std::size_t>(tokens.size(), kSureMatch));
      const auto length =
          std::mismatch(latest.rbegin(), latest.rend(), before.rbegin(), before.rend()).first -
          latest.rbegin();
      if (length <= matched_) continue;
      matched_ = static_cast<int>(length);
      next_ = static_cast<int>(before.size());
    }
  }
}

Draft LookupDrafter::draft(std::span<const TokenId> tokens, int max_tokens) const {
  const std::span text = text_of(tokens);
  const auto end = static_cast<int>(text.size());
  Draft draft{is_ngram() ? DrafterKind::ngram : DrafterKind::prediction};
  if (!has_guess()) return draft;
  double chance = 1;
  for (int index = 0; index < max_tokens && (is_ngram() || next_ + index < end); ++index) {
    // Past its end, the sequence goes on with the draft.
    draft.tokens.push_back(next_ + index < end ? text[next_ + index] : draft.tokens[next_ + index - end]);
    draft.chances.push_back(chance *= acceptance_.chance(level_of(matched_ + index)));
  }
  return draft;
}

}  // namespace cleave::speculation
