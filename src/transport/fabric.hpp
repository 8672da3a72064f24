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
  static constexpr std::int64_t kLargestWindowBytes = std::int64_t{1} << 31;

  int member = 0;
  int ffn_ranks = 0;
  int members = 0;
  std::int64_t window_bytes = 0;  // of each pair
  std::string id;                 // empty for the first member, which makes it
  bool is_on_one_machine = true;

  /// Every member has as many as the larger role has ranks.
  int windows() const { return std::max(ffn_ranks, members - ffn_ranks); }
  std::int64_t all_window_bytes() const { return windows() * window_bytes; }
};

/// A transport that all ranks join together, and that none can leave or join later.
class Fabric {
 public:
  /// Is told why the transport's library is about to end the process.
  using OnExit = std::function<void(const std::string& cause)>;

  virtual ~Fabric() = default;

  /// Opaque bytes, by which the other members find the first.
  virtual std::string id() const = 0;
  /// Returns once every member has called it.
  virtual void join(OnExit on_exit) = 0;
  /// Once for each member of the other role.
  virtual std::shared_ptr<Channel> open(int peer) = 0;
};

}  // namespace cleave::transport
