#include "transport/channel.hpp"

#include <algorithm>
#include <vector>

#include <poll.h>

#include "base/spin.hpp"

namespace cleave {

bool wait_for_news(const Channels& channels, int descriptor, std::chrono::milliseconds timeout) {
  // Short, because the peer that we wait for may need this very core.
  constexpr std::chrono::microseconds kSpin{2};
  const auto has_arrival = [&] { return std::ranges::any_of(channels, &Channel::has_arrival); };
  if (spin_until(kSpin, has_arrival)) return false;

  std::vector<pollfd> watched;
  for (const auto& channel : channels) {
    watched.push_back({channel->is_lost() ? -1 : channel->begin_wait(), POLLIN, 0});
  }
  watched.push_back({descriptor, POLLIN, 0});
  if (!has_arrival()) ::poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
  for (std::size_t i = 0; i < channels.size(); ++i) channels[i]->end_wait(watched[i].revents != 0);
  return watched.back().revents != 0;
}

}  // namespace cleave
