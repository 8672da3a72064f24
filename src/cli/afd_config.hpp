#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cleave::cli {

/// What afd-plugin's `afd` object says. A key that it leaves out is empty, so that a flag can stand in.
struct AfdConfig {
  std::optional<bool> is_ffn;
  std::optional<std::string> host;
  std::optional<int> port;
  std::optional<int> attention_ranks, ffn_ranks;
  std::optional<int> timeout_seconds;
  bool is_async = false;  // as its connector is

  std::optional<int> ranks_per_replica;
  std::optional<bool> int8_wire;
  std::optional<bool> two_ubatches;
  std::optional<bool> splits_by_token;
  bool token_split_needs_shards = false;
  std::optional<int> window_mebibytes;
};

/// The value of vLLM's `--additional-config`.
struct AdditionalConfig {
  std::optional<AfdConfig> afd;
  std::vector<std::string> idle_keys;  // those that have no effect here
};

/// Holds the `afd` object to afd-plugin's own rules. Errors name the key.
AdditionalConfig read_additional_config(std::string_view text);

}  // namespace cleave::cli
