#include "host/rank_log.hpp"

#include "base/log.hpp"

namespace cleave::host {

void RankLog::note_command(const protocol::HostMessage& message) {
  if (const auto* start = std::get_if<protocol::Start>(&message)) {
    ranks_[start->assignment.id] = {};
  } else if (const auto* stop = std::get_if<protocol::Stop>(&message)) {
    if (End& end = ranks_[stop->rank].end; end == End::none) end = End::stopped;
  }
}

void RankLog::note_report(const protocol::Relay& relay) {
  protocol::Report report;
  try {
    report = protocol::decode_report(relay.message);
  } catch (const Error& error) {
    return log::warning("a rank here sent a malformed report: {}", error.what());
  }
  RankState& rank = ranks_[relay.rank];
  if (const auto* endpoints = std::get_if<protocol::Endpoints>(&report)) {
    rank.pid = endpoints->pid;
  } else if (std::holds_alternative<protocol::Loaded>(report)) {
    log::info("a rank here (pid {}) has its weights", rank.pid);
  } else if (const auto* failure = std::get_if<protocol::Failure>(&report)) {
    if (!failure->cause.empty()) log::warning("a rank here has failed: {}", failure->cause);
    if (failure->cause.empty() && rank.end == End::none) rank.end = End::died;
  } else if (const auto* ended = std::get_if<protocol::Ended>(&report); ended && !ended->how.empty()) {
    if (rank.end == End::stopped) return log::info("the front end has stopped a rank here; its log says why");
    log::warning("a rank here is gone: {}", ended->how);
  }
}

}  // namespace cleave::host
