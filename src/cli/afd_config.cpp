#include "cli/afd_config.hpp"

#include <algorithm>
#include <array>

#include "cli/afd_section.hpp"

namespace cleave::cli {
namespace {

constexpr int kMaxRanks = 1 << 16;

/// Reads a connector's `connector_extra_config`.
struct ExtraReader {
  AfdSection section;
  AfdConfig& config;
  std::vector<std::string>& idle_keys;

  void read_cam_async() {
    if (const auto quantizes = section.integer("dynamicQuant", 0, 1)) config.int8_wire = *quantizes == 1;
    config.window_mebibytes = section.integer("hccl_buffer_size");
    config.token_split_needs_shards = true;
    read_replicas_and_ubatches();
  }

  void read_gpu_async() {
    read_replicas_and_ubatches();
    pass_over({"ring_depth", "recv_poll_timeout_ms"});
  }

  void read_cam_p2p() {
    pass_over({"core_num", "attn_core_num", "ffn_core_num"});
    section.integer("quant_mode", 0, 0);
    if (section.flag("compute_gate_on_attention").value_or(false))
      throw Error("CAMP2pAFDConnector needs compute_gate_on_attention to be false in its extra config too");
  }

  /// Its keys all tune its own GPU kernels.
  void read_deep_ep() {
    std::ranges::move(section.unread_keys(), std::back_inserter(idle_keys));
    section = {Json::object(), ""};
  }

  void read_replicas_and_ubatches() {
    config.ranks_per_replica = section.integer("attn_ranks_per_dp", 1, kMaxRanks);
    config.two_ubatches = section.flag("async_moe_ubatching");
    section.integer("async_moe_num_ubatches", 2, 2);
    if (const auto split = section.choice("async_moe_split", {"request", "token"}))
      config.splits_by_token = *split == "token";
  }

  void pass_over(std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
      if (section.integer(key)) idle_keys.emplace_back(key);
    }
  }
};

struct Connector {
  const char* name;
  bool is_async;
  std::optional<bool> gate_on_attention;  // if it insists
  void (ExtraReader::*read_extra)();
};

// The first is the default.
constexpr std::array<Connector, 5> kConnectors = {{
    {"P2pNcclAFDConnector", false, std::nullopt, nullptr},
    {"CAMP2pAFDConnector", false, false, &ExtraReader::read_cam_p2p},
    {"DeepEPM2NAFDConnector", false, std::nullopt, &ExtraReader::read_deep_ep},
    {"CAMAsyncAFDConnector", true, true, &ExtraReader::read_cam_async},
    {"GpuAsyncAFDConnector", true, true, &ExtraReader::read_gpu_async},
}};

const Connector& read_connector(AfdSection& afd) {
  std::vector<std::string> names(kConnectors.size());
  std::ranges::transform(kConnectors, names.begin(), &Connector::name);
  const std::string name = afd.choice("connector", names).value_or(names.front());
  const Connector& connector = *std::ranges::find(kConnectors, name, &Connector::name);

  if (afd.flag("async_dp").value_or(false) != connector.is_async)
    throw Error("{} needs afd.async_dp (or async) to be {}", name, connector.is_async);
  const bool gate_on_attention = afd.flag("compute_gate_on_attention").value_or(false);
  if (gate_on_attention != connector.gate_on_attention.value_or(gate_on_attention))
    throw Error("{} needs afd.compute_gate_on_attention to be {}", name, !gate_on_attention);
  return connector;
}

AfdConfig read_afd(AfdSection afd, std::vector<std::string>& idle_keys) {
  for (const std::string key : {"role", "connector", "host", "port"}) afd.allow_alias(key, "afd_" + key);
  afd.allow_alias("async_dp", "async");

  AfdConfig config;
  if (const auto role = afd.choice("role", {"attention", "ffn"})) config.is_ffn = *role == "ffn";
  config.host = afd.text("host");
  config.port = afd.integer("port", 1, 65535);
  config.attention_ranks = afd.integer("num_attention_ranks", 1, kMaxRanks);
  config.ffn_ranks = afd.integer("num_ffn_ranks", 1, kMaxRanks);
  config.timeout_seconds = afd.integer("afd_process_group_timeout_s");
  ExtraReader extra{afd.section("connector_extra_config"), config, idle_keys};
  const Connector& connector = read_connector(afd);
  afd.refuse_unread_keys("it");

  config.is_async = connector.is_async;
  if (connector.read_extra != nullptr) (extra.*connector.read_extra)();
  extra.section.refuse_unread_keys(connector.name);
  if (!connector.is_async && config.attention_ranks && config.attention_ranks < config.ffn_ranks) {
    throw Error(
        "{} needs afd.num_attention_ranks to be at least afd.num_ffn_ranks; an async connector does not",
        connector.name);
  }
  return config;
}

}  // namespace

AdditionalConfig read_additional_config(std::string_view text) {
  const Json document = parse_json(text, "the value");
  if (!document.is_object()) throw Error("the value must be a JSON object");
  AdditionalConfig config;
  for (const auto& [key, value] : document.items()) {
    if (key == "afd") {
      config.afd = read_afd({value, key}, config.idle_keys);
    } else {
      config.idle_keys.push_back(key);
    }
  }
  return config;
}

}  // namespace cleave::cli
