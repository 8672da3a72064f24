#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "transport/channel.hpp"

namespace cleave::transport {

/// A rank's place in a Fabric. The FFN ranks are the first members, and the attention ranks the rest.
struct FabricMember {
  static constexpr std::int64_t kMaxWindowBytes = std::int64_t{1} << 31;

  int member = 0;
  int ffn_ranks = 0;
  int members = 0;
  std::int64_t window_bytes = 0;  // for each pair of ranks
  std::string id;                 // empty for the first member, which makes it
  bool is_on_one_machine = true;

  /// Memory is symmetric, so every member has a window for each rank of the role that has more ranks.
  int windows() const { return std::max(ffn_ranks, members - ffn_ranks); }
  std::int64_t all_window_bytes() const { return windows() * window_bytes; }
};

/// A collective transport, such as NVSHMEM: all ranks join it together, and none can leave or join later.
class Fabric {
 public:
  /// Called with the cause when the transport's library is about to end the process.
  using OnExit = std::function<void(const std::string& cause)>;

  virtual ~Fabric() = default;

  /// The opaque bootstrap id, by which the other members find the first.
  virtual std::string id() const = 0;
  /// Returns once every member has called it.
  virtual void join(OnExit on_exit) = 0;
  /// Call it once for each member of the other role.
  virtual std::shared_ptr<Channel> open(int peer) = 0;
};

}  // namespace cleave::transport
