#pragma once

#include <chrono>
#include <memory>

#include "transport/shared_memory.hpp"
#include "transport/tls_channel.hpp"
#include "transport/ucx.hpp"

namespace cleave::transport {

// A lost wake-up must hang the test, and not pass as a slow one.
constexpr std::chrono::milliseconds kForEver = std::chrono::hours(24);
constexpr const char* kLoopback = "127.0.0.1";

/// Both ends of a link.
struct Ends {
  std::shared_ptr<Channel> near, far;
};

/// Over one mapping.
inline Ends shared_memory_link(std::int64_t slot_bytes) {
  const std::int64_t bytes = window_bytes_for(slot_bytes);
  auto [first, second] = make_window(bytes);
  const Mapping memory = map_shared(bytes, first.memory.number());
  return {open_window(std::move(first), memory), open_window(std::move(second), memory)};
}

inline TlsNetwork& tls_network() {
  static thread_local TlsNetwork network;  // ends before OpenSSL does
  return network;
}

inline Ends tls_link(std::int64_t slot_bytes) {
  const std::int64_t bytes = window_bytes_for(slot_bytes);
  const std::shared_ptr<Channel> far = tls_network().accept(kLoopback, {1}, bytes);
  return {tls_network().connect(far->endpoint(), {1}, bytes), far};
}

inline Ends link_between(UcxNetwork& near, UcxNetwork& far, std::uint8_t key, std::int64_t slot_bytes) {
  const std::int64_t bytes = window_bytes_for(slot_bytes);
  return {near.connect(far.address(), {key}, bytes), far.connect(near.address(), {key}, bytes)};
}

/// Between two networks of its own.
inline Ends ucx_link(std::int64_t slot_bytes) {
  UcxNetwork near(kLoopback);
  UcxNetwork far(kLoopback);
  return link_between(near, far, 1, slot_bytes);
}

inline void wait_for_event(const Channels& channels) { ChannelWaiter().wait(channels, -1, kForEver); }

inline Channel::Arrival await_arrival(const std::shared_ptr<Channel>& channel) {
  while (true) {
    if (const auto arrival = channel->receive()) return *arrival;
    wait_for_event({channel});
  }
}

inline void await_loss(const std::shared_ptr<Channel>& channel) {
  while (!channel->is_lost()) wait_for_event({channel});
}

}  // namespace cleave::transport
