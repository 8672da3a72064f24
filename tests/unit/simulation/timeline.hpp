#pragma once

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

  void after(int ticks, Event event) { events_.emplace(now_ + ticks, std::move(event)); }
  /// Within `usual_ticks`, but for a rare stall that lets everything else run far ahead.
  void soon(int usual_ticks, Event event) {
    after(dice_.between(1, dice_.one_in(100) ? 100 * usual_ticks : usual_ticks), std::move(event));
  }

  /// Until nothing is left to happen.
  void run(int most_events) {
    for (int count = 0; !events_.empty(); ++count) {
      if (count == most_events) throw Error("still busy after {} events", count);
      const auto next = events_.extract(events_.begin());
      now_ = next.key();
      next.mapped()();
    }
  }

 private:
  Dice dice_;
  std::int64_t now_ = 0;
  std::multimap<std::int64_t, Event> events_;
};

}  // namespace cleave::simulation
