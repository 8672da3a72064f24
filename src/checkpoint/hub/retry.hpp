#pragma once

#include <chrono>
#include <thread>

#include "base/log.hpp"
#include "checkpoint/hub/errors.hpp"

namespace cleave::hub {

constexpr int kRetries = 4;

/// Calls `attempt` again each time that it is Interrupted, up to `retries` times, after ever longer pauses.
template <typename Attempt>
auto with_retries(int retries, Attempt attempt) {
  for (std::chrono::milliseconds pause(250);; pause *= 2) {
    try {
      return attempt();
    } catch (const Interrupted& error) {
      if (retries-- == 0) throw;
      log::warning("{}; trying again", error.what());
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace cleave::hub
