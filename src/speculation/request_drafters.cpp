#include "speculation/request_drafters.hpp"

#include <numeric>
#include <utility>

#include "speculation/lookup_drafter.hpp"

namespace cleave::speculation {

RequestDrafters::RequestDrafters(const SpeculationOptions& options, std::optional<DrafterKind> model_kind,
                                 int prompt_tokens, std::vector<TokenId> prediction)
    : has_fixed_length_(options.fixed_tokens > 0) {
  if (options.is_on && !prediction.empty())
    drafters_.push_back(std::make_unique<LookupDrafter>(prompt_tokens, std::move(prediction)));
  if (options.allows(DrafterKind::ngram))
    drafters_.push_back(std::make_unique<LookupDrafter>(prompt_tokens, std::vector<TokenId>{}));
  if (!model_kind) return;
  auto model = std::make_unique<ModelDrafter>(*model_kind);
  model_ = model.get();
  drafters_.push_back(std::move(model));
}

Draft RequestDrafters::best(std::span<const TokenId> tokens, int max_tokens) {
  Draft best;
  for (const std::unique_ptr<Drafter>& drafter : drafters_) {
    drafter->observe(tokens);
    if (Draft draft = drafter->draft(tokens, max_tokens); prefers(draft.chances, best))
      best = std::move(draft);
  }
  return best;
}

/// A prediction that is holding keeps its place, so that its client's `usage` shows it. N-grams often agree.
bool RequestDrafters::prefers(std::span<const double> chances, const Draft& draft) const {
  constexpr double kHolding = 0.8;
  if (draft.drafter == DrafterKind::prediction && (has_fixed_length_ || draft.chances.front() >= kHolding))
    return false;
  // The sum of a draft's chances is the expected number of accepted tokens.
  return std::reduce(chances.begin(), chances.end()) >
         std::reduce(draft.chances.begin(), draft.chances.end());
}

}  // namespace cleave::speculation
