#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

// The words of speculative decoding that all layers share.
namespace cleave::inline base {

/// The last two are a checkpoint's own, and run layers of theirs.
enum class DrafterKind { prediction, ngram, mtp, dspark };

inline constexpr std::array<std::string_view, 4> kDrafterNames = {"prediction", "ngram", "mtp", "dspark"};

constexpr std::string_view name_of(DrafterKind kind) { return kDrafterNames[static_cast<std::size_t>(kind)]; }

/// A run of a step's rows through some layers. Each step has the target's pass. After sampling, a
/// checkpoint's drafter catches up with the accepted tokens, and may then draft in further passes.
enum class Pass { target, catch_up, draft };

struct SpeculationOptions {
  // The most tokens in a draft whose length Cleave chooses, and in one whose length is given.
  static constexpr int kMaxChosenTokens = 16;
  static constexpr int kMaxFixedTokens = 64;

  bool is_on = true;
  bool makes_drafts = true;  // without them, a benchmark still has the memory and the passes of a server
  std::optional<DrafterKind> method;  // the only drafter beside predictions; none allows all
  int fixed_tokens = 0;               // in each draft; 0 chooses at each step
  bool loads_drafter = false;         // the checkpoint's; the front end sets it if that is there, and fits

  int max_tokens() const { return !is_on ? 0 : fixed_tokens > 0 ? fixed_tokens : kMaxChosenTokens; }
  bool allows(DrafterKind kind) const { return is_on && method.value_or(kind) == kind; }
};

}  // namespace cleave::inline base
