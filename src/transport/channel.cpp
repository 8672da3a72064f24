#include "transport/channel.hpp"

#include <algorithm>

#include <poll.h>

namespace cleave::transport {

bool ChannelWaiter::wait(const Channels& channels, int descriptor, std::chrono::milliseconds timeout) {
  // A sleep and a wake-up cost about 30 us, which matters little once a wait is longer than this.
  constexpr std::chrono::microseconds kSpin{250};
  const auto has_arrival = [&] { return std::ranges::any_of(channels, &Channel::has_arrival); };
  if (spinner_.wait_until(kSpin, has_arrival)) return false;

  std::vector<pollfd> watched;
  for (const auto& channel : channels) {
    watched.push_back({channel->is_lost() ? -1 : channel->begin_wait(), POLLIN, 0});
  }
  watched.push_back({descriptor, POLLIN, 0});
  if (!has_arrival()) ::poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
  for (std::size_t i = 0; i < channels.size(); ++i) channels[i]->end_wait(watched[i].revents != 0);
  return watched.back().revents != 0;
}

}  // namespace cleave::transport
