#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <random>
#include <utility>

#include "base/error.hpp"

namespace cleave::simulation {

/// Avoids the standard distributions, which differ between libraries: a seed means one thing everywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : bits_(seed) {}

  /// Both ends are included.
  int between(int least, int most) { return least + static_cast<int>(bits_() % (most - least + 1)); }
  bool one_in(int times) { return between(1, times) == 1; }
  /// From 1 to 2^`bits`, with every order of magnitude about as likely.
  int magnitude(int bits) { return between(1, 1 << between(0, bits)); }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

 private:
  std::mt19937_64 bits_;
};

/// Simulated time. Whatever happens, from a rank's step to a message's arrival, is an event here.
class Timeline {
 public:
  using Event = std::function<void()>;

  explicit Timeline(std::uint64_t seed) : dice_(seed) {}

  std::int64_t now() const { return now_; }
  void after(int ticks, Event event) { events_.emplace(now_ + ticks, std::move(event)); }
  /// Within `usual_ticks`, but for a rare stall that lets everything else run far ahead.
  int random_delay(int usual_ticks) {
    return dice_.between(1, dice_.one_in(100) ? 100 * usual_ticks : usual_ticks);
  }
  void soon(int usual_ticks, Event event) { after(random_delay(usual_ticks), std::move(event)); }

  /// Heartbeats never stop, so a cluster that is stuck runs into a limit on events.
  void run_until(const char* awaited, const std::function<bool()>& has_come) {
    constexpr int kMaxEvents = 1'000'000;
    while (!has_come()) {
      if (events_.empty() || ++events_run_ > kMaxEvents) throw Error("still waiting for {}", awaited);
      const auto next = events_.extract(events_.begin());
      now_ = next.key();
      next.mapped()();
    }
  }

  void run_for(int ticks, const char* awaited) {
    run_until(awaited, [this, end = now_ + ticks] { return now_ >= end; });
  }

 private:
  Dice dice_;
  std::int64_t now_ = 0;
  std::multimap<std::int64_t, Event> events_;
  int events_run_ = 0;
};

/// Delays events, and keeps their order.
class Pipe {
 public:
  Pipe(Timeline& timeline, int latency) : timeline_(timeline), latency_(latency) {}

  void send(Timeline::Event event) {
    last_arrival_ = std::max(last_arrival_, timeline_.now() + timeline_.random_delay(latency_));
    timeline_.after(static_cast<int>(last_arrival_ - timeline_.now()), std::move(event));
  }

 private:
  Timeline& timeline_;
  int latency_;
  std::int64_t last_arrival_ = 0;
};

}  // namespace cleave::simulation
