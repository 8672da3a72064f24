#pragma once

#include <cstdint>
#include <fstream>
#include <map>
#include <set>
#include <string>

#include "control/membership.hpp"

namespace cleave::host {

/// Writes the spans of all ranks as one timeline, in the JSON format of trace events that Perfetto reads.
/// That format needs no ending, so the file is of use at any moment, and after a crash.
class Trace {
 public:
  Trace(std::string path, const std::vector<placement::ExpertLayer>& layers);
  ~Trace();

  /// `shares_our_clock` if the rank is on this machine.
  void hear(const control::RankSlot& slot, bool shares_our_clock, const protocol::Report& report);

 private:
  void write(const control::RankSlot& slot, const Span& span, std::int64_t lag);
  void name_track(const control::RankSlot& slot, int track);
  void write_event(std::string_view fields);

  std::string path_;
  std::set<int> secret_layers_;
  std::ofstream file_;
  std::int64_t start_microseconds_;
  /// How far each rank's clock is behind ours, by the heartbeat that came fastest.
  std::map<protocol::RankId, std::int64_t> lags_;
  std::set<std::pair<protocol::RankId, int>> named_tracks_;
};

}  // namespace cleave::host
