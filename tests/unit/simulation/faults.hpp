#pragma once

#include <array>
#include <vector>

#include "simulation/timeline.hpp"

namespace cleave::simulation {

// Beyond any ordinary delay of a step or a message.
constexpr int kRankTimeoutTicks = 60'000;
constexpr double kSecondsPerTick = 1e-5;

/// Every step of the protocol that a rank takes part in.
enum class Moment {
  sending_endpoints,
  telling_loaded,
  asked_to_open,
  telling_opened,
  asked_to_probe,
  sending_probe,
  telling_proven,
  polled,
  telling_status,
  given_request,
  telling_begun,
  sending_to_shard,
  sending_item,
  taking_item,
  sending_reply,
  taking_reply,
  passing_a_prefill,
  telling_tokens,
  asked_to_cancel,
  asked_to_close,
  telling_broken,
  // While experts move.
  asked_to_place,
  loading_experts,
  telling_placed,
};
constexpr int kMoments = static_cast<int>(Moment::telling_placed) + 1;

enum class Fault {
  // Of the rank.
  crash,
  stall,
  hang,
  terminate,
  // Of its host, if that is not the front end's.
  cut_host,
  kill_host,
  drain_host,
  add_host,
  // Of the rows that it is sending.
  cut_link,
  garble,
  none,
};
constexpr int kFaults = static_cast<int>(Fault::none);

/// What a broken Cleave might do, for a test of the simulation itself.
enum class Bug {
  none,
  changes_a_reply,
  forgets_progress,
  forgets_to_cancel,
  forgets_to_close,
  forgets_to_switch,
  forgets_to_stop
};

/// How often each fault has struck at each moment.
using Strikes = std::array<std::array<int, kFaults>, kMoments>;

/// The faults of one simulation. Each waits for the how-manyth time that any rank comes to its moment.
class Faults {
 public:
  Faults(Dice& dice, int count, Strikes& strikes) : strikes_(strikes) {
    for (; count > 0; --count) {
      const auto fault =
          static_cast<Fault>(dice.between(0, dice.one_in(2) ? static_cast<int>(Fault::hang) : kFaults - 1));
      const bool is_of_rows = fault >= Fault::cut_link;
      const Moment moment =
          is_of_rows ? dice.pick({Moment::sending_item, Moment::sending_reply})
                     : static_cast<Moment>(dice.between(0, static_cast<int>(Moment::telling_broken)));
      const bool is_frequent = moment >= Moment::sending_to_shard && moment <= Moment::telling_tokens;
      const int bits = moment == Moment::passing_a_prefill ? 2 : is_frequent ? 7 : 4;
      fuses_.push_back({moment, fault, dice.magnitude(bits)});
    }
  }

  /// Hosts join and leave politely, and more strikes while their experts move.
  void add_churn(Dice& dice) {
    for (int count = dice.between(1, 5); count > 0; --count) {
      fuses_.push_back(
          {dice.pick({Moment::telling_proven, Moment::taking_item, Moment::sending_reply, Moment::polled}),
           dice.pick({Fault::add_host, Fault::drain_host}), dice.magnitude(6)});
    }
    for (int count = dice.between(0, 3); count > 0; --count) {
      fuses_.push_back({dice.pick({Moment::asked_to_place, Moment::loading_experts, Moment::telling_placed}),
                        static_cast<Fault>(dice.between(0, static_cast<int>(Fault::add_host))),
                        dice.magnitude(3)});
    }
  }

  Fault strike(Moment moment) {
    for (Fuse& fuse : fuses_) {
      if (fuse.moment != moment || --fuse.times_left != 0) continue;
      ++strikes_[static_cast<int>(moment)][static_cast<int>(fuse.fault)];
      if (fuse.fault != Fault::add_host && fuse.fault != Fault::drain_host) ++struck_;
      return fuse.fault;
    }
    return Fault::none;
  }

  /// Those that may count against a request.
  int struck() const { return struck_; }
  void stop() { fuses_.clear(); }

  Bug bug = Bug::none;

 private:
  struct Fuse {
    Moment moment;
    Fault fault;
    int times_left;
  };

  std::vector<Fuse> fuses_;
  Strikes& strikes_;
  int struck_ = 0;
};

}  // namespace cleave::simulation
