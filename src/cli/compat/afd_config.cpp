#include "cli/compat/afd_config.hpp"

#include <algorithm>
#include <array>
#include <iterator>

#include "base/byte_size.hpp"
#include "cli/compat/afd_section.hpp"

namespace cleave::compat {
namespace {

constexpr int kMaxRanks = 1 << 16;

/// Reads a connector's `connector_extra_config`.
struct ExtraReader {
  AfdSection section;
  AfdConfig& config;
  std::vector<std::string>& ignored_keys;

  void read_cam_async() {
    if (const auto quantizes = section.integer("dynamicQuant", 0, 1)) config.int8_wire = *quantizes == 1;
    if (const auto mebibytes = section.integer("hccl_buffer_size")) config.window_bytes = *mebibytes * kMiB;
    config.token_split_needs_tp = true;
    read_replicas_and_ubatches();
  }

  void read_gpu_async() {
    read_replicas_and_ubatches();
    ignore_integers({"ring_depth", "recv_poll_timeout_ms"});
  }

  void read_cam_p2p() {
    ignore_integers({"core_num", "attn_core_num", "ffn_core_num"});
    section.require_if_present("quant_mode", 0);
    if (section.boolean("compute_gate_on_attention").value_or(false))
      throw Error("CAMP2pAFDConnector needs compute_gate_on_attention to be false in its extra config too");
  }

  /// All of this connector's keys tune its own GPU kernels, so any key is accepted and ignored.
  void read_deep_ep() {
    std::ranges::move(section.unread_keys(), std::back_inserter(ignored_keys));
    section = {Json::object(), ""};
  }

  void read_replicas_and_ubatches() {
    using enum scheduler::MicroBatchSplit;
    config.ranks_per_replica = section.integer("attn_ranks_per_dp", 1, kMaxRanks);
    if (const auto is_on = section.boolean("async_moe_ubatching")) config.ubatches = *is_on ? 2 : 1;
    section.require_if_present("async_moe_num_ubatches", 2);
    if (const auto split = section.choice("async_moe_split", {"request", "token"}))
      config.ubatch_split = *split == "token" ? token : request;
  }

  void ignore_integers(std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
      if (section.integer(key)) ignored_keys.emplace_back(key);
    }
  }
};

struct Connector {
  const char* name;
  bool is_async;
  std::optional<bool> gate_on_attention;  // the value that it requires, if any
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

  if (afd.boolean("async_dp").value_or(false) != connector.is_async)
    throw Error("{} needs afd.async_dp (or async) to be {}", name, connector.is_async);
  const bool gate_on_attention = afd.boolean("compute_gate_on_attention").value_or(false);
  if (gate_on_attention != connector.gate_on_attention.value_or(gate_on_attention))
    throw Error("{} needs afd.compute_gate_on_attention to be {}", name, !gate_on_attention);
  return connector;
}

AfdConfig read_afd(AfdSection afd, std::vector<std::string>& ignored_keys) {
  for (const std::string key : {"role", "connector", "host", "port"}) afd.allow_alias(key, "afd_" + key);
  afd.allow_alias("async_dp", "async");

  AfdConfig config;
  if (const auto role = afd.choice("role", {"attention", "ffn"}))
    config.role = *role == "ffn" ? planning::HostRole::ffn : planning::HostRole::attention;
  config.host = afd.text("host");
  config.port = afd.integer("port", 1, 65535);
  config.attention_ranks = afd.integer("num_attention_ranks", 1, kMaxRanks);
  config.ffn_ranks = afd.integer("num_ffn_ranks", 1, kMaxRanks);
  config.timeout_seconds = afd.integer("afd_process_group_timeout_s");
  ExtraReader extra{afd.section("connector_extra_config"), config, ignored_keys};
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
      config.afd = read_afd({value, key}, config.ignored_keys);
    } else {
      config.ignored_keys.push_back(key);
    }
  }
  return config;
}

}  // namespace cleave::compat
