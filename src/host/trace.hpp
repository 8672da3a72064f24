#pragma once

#include <cstdint>
#include <fstream>
#include <map>
#include <set>
#include <string>

#include "control/membership.hpp"

namespace cleave::host {

/// Writes the spans of all ranks as one timeline, in the Trace Event JSON format that Perfetto reads. The
/// closing bracket is optional in that format, so the file is usable at any moment, even after a crash.
class Trace {
 public:
  Trace(std::string path, const std::vector<placement::ExpertLayer>& layers);
  ~Trace();

  /// `shares_our_clock` if the rank is on this machine.
  void record(const control::RankSlot& slot, bool shares_our_clock, const protocol::Report& report);

 private:
  void write(const control::RankSlot& slot, const Span& span, std::int64_t offset);
  void name_track(const control::RankSlot& slot, int track, std::string_view name);
  void write_event(std::string_view fields);

  std::string path_;
  std::set<int> token_routed_layers_;  // their expert spans would reveal the prompts
  std::ofstream file_;
  std::int64_t start_microseconds_;
  /// How far each rank's clock is behind ours, estimated from the heartbeat with the least delay.
  std::map<protocol::RankId, std::int64_t> clock_offsets_;
  std::set<std::pair<protocol::RankId, int>> named_tracks_;
};

}  // namespace cleave::host
