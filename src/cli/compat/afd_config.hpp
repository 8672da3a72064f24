#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "planning/cluster_plan.hpp"

namespace cleave::compat {

/// afd-plugin's `afd` object. A member is empty if its key is absent, and Cleave's flag then applies.
struct AfdConfig {
  std::optional<planning::HostRole> role;
  std::optional<std::string> host;
  std::optional<int> port;
  std::optional<int> attention_ranks, ffn_ranks;
  std::optional<int> timeout_seconds;
  bool is_async = false;  // whether the connector is asynchronous

  // From `connector_extra_config`.
  std::optional<int> ranks_per_replica;
  std::optional<bool> int8_wire;
  std::optional<int> ubatches;
  std::optional<scheduler::MicroBatchSplit> ubatch_split;
  bool token_split_needs_tp = false;  // a rule of CAMAsyncAFDConnector
  std::optional<std::int64_t> window_bytes;
};

/// The value of vLLM's `--additional-config`.
struct AdditionalConfig {
  std::optional<AfdConfig> afd;
  std::vector<std::string> ignored_keys;  // those that have no effect here
};

/// Validates the `afd` object by afd-plugin's own rules. Errors name the key.
AdditionalConfig read_additional_config(std::string_view text);

/// Whether the command line has this flag.
using HasFlag = std::function<bool(const std::string&)>;

/// Applies the config to options that the flags have already filled. Throws where the two disagree.
void merge_afd_config(const AfdConfig& config, const HasFlag& has_flag, planning::ClusterOptions& cluster);

}  // namespace cleave::compat
