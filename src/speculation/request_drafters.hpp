#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "speculation/model_drafter.hpp"

namespace cleave::speculation {

/// All the drafters of one request.
class RequestDrafters {
 public:
  /// `model_kind` is that of the checkpoint's drafter, if it is loaded.
  RequestDrafters(const SpeculationOptions& options, std::optional<DrafterKind> model_kind, int prompt_tokens,
                  std::vector<TokenId> prediction);

  /// The most promising draft after `tokens`, which are the prompt and the reply so far. It may be empty.
  Draft best(std::span<const TokenId> tokens, int max_tokens);
  /// Whether a draft with these chances would take the place of `draft`.
  bool prefers(std::span<const double> chances, const Draft& draft) const;
  /// Null unless the checkpoint's drafter is loaded.
  ModelDrafter* model() const { return model_; }

 private:
  bool has_fixed_length_;
  std::vector<std::unique_ptr<Drafter>> drafters_;
  ModelDrafter* model_ = nullptr;
};

}  // namespace cleave::speculation
