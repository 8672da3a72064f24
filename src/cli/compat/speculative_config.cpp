#include "cli/compat/speculative_config.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"

namespace cleave::compat {
namespace {

/// These tune how vLLM runs a drafter, and change no output.
constexpr auto kIgnoredKeys = std::to_array<std::string_view>(
    {"disable_by_batch_size", "disable_padded_drafter_batch", "draft_sample_method",
     "draft_tensor_parallel_size", "enforce_eager", "prompt_lookup_max", "prompt_lookup_min"});

std::optional<DrafterKind> read_method(const Json& value) {
  if (value == "auto") return std::nullopt;
  if (value == "deepseek_mtp") return DrafterKind::mtp;  // vLLM's older name
  for (const DrafterKind kind : {DrafterKind::ngram, DrafterKind::mtp, DrafterKind::dspark}) {
    if (value == std::string(name_of(kind))) return kind;
  }
  throw Error("method is {}, but must be auto, ngram, mtp or dspark", value.dump());
}

int read_length(const Json& value) {
  if (value.is_number_integer() && value >= 1 && value <= SpeculationOptions::kMaxFixedTokens) return value;
  throw Error(
      "num_speculative_tokens is {}, but must be a whole number from 1 to {}; --no-speculation makes no "
      "drafts",
      value.dump(), SpeculationOptions::kMaxFixedTokens);
}

}  // namespace

void read_speculative_config(const std::string& text, SpeculationOptions& options) {
  const Json config = parse_json(text, "the value");
  if (!config.is_object()) throw Error("the value must be a JSON object");
  for (const auto& [key, value] : config.items()) {
    if (value.is_null()) continue;
    if (key == "method") {
      options.method = read_method(value);
    } else if (key == "num_speculative_tokens") {
      options.fixed_tokens = read_length(value);
    } else if (std::ranges::count(kIgnoredKeys, key) > 0) {
      log::info("{} of --speculative-config has no effect here", key);
    } else {
      throw Error("the key {} is not implemented; it takes method and num_speculative_tokens",
                  Json(key).dump());
    }
  }
}

}  // namespace cleave::compat
