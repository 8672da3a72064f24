#include "host/trace.hpp"

#include <algorithm>
#include <array>

#include "base/log.hpp"
#include "base/timing.hpp"

namespace cleave::host {
namespace {

constexpr int kWorkTrack = 0;  // then one track for each micro-batch of each kind of step
constexpr std::int64_t kMaxDriftMicroseconds = 100;  // between two clocks, in a heartbeat period

// Perfetto keeps 0 for the idle process, and takes a thread's number to be unique among all processes.
int process_of(const control::RankSlot& slot) { return slot.id + 1; }
std::int64_t thread_of(const control::RankSlot& slot, int track) {
  return process_of(slot) * 100'000L + track;
}

}  // namespace

Trace::Trace(std::string path, const std::vector<placement::ExpertLayer>& layers)
    : path_(std::move(path)),
      token_routed_layers_(placement::layers_routed_by_token(layers)),
      file_(path_),
      start_microseconds_(clock_microseconds()) {
  if (!file_) throw Error("cannot write the --trace to {}: {}", path_, errno_text());
  file_ << R"([{"ph":"M","name":"cleave_trace","pid":0,"args":{"version":1}})" << std::flush;
}

Trace::~Trace() { file_ << "\n]\n"; }

void Trace::record(const control::RankSlot& slot, bool shares_our_clock, const protocol::Report& report) {
  if (!file_) return;
  if (const auto* heartbeat = std::get_if<protocol::Heartbeat>(&report)) {
    const std::int64_t offset = shares_our_clock ? 0 : clock_microseconds() - heartbeat->microseconds;
    std::int64_t& smallest = clock_offsets_.emplace(slot.id, offset).first->second;
    smallest = std::min(smallest + kMaxDriftMicroseconds, offset);
  } else if (const auto* status = std::get_if<protocol::Status>(&report)) {
    if (const auto offset = clock_offsets_.find(slot.id); offset != clock_offsets_.end()) {
      for (const Span& span : status->spans) write(slot, span, offset->second);
    }
  } else if (std::holds_alternative<protocol::Loaded>(report) ||
             std::holds_alternative<protocol::Ended>(report)) {
    clock_offsets_.erase(slot.id);
    name_track(slot, kWorkTrack, "work");
    write_event(fmt::format(R"("ph":"i","s":"t","name":"{}","pid":{},"tid":{},"ts":{})",
                            std::holds_alternative<protocol::Loaded>(report) ? "loaded" : "lost",
                            process_of(slot), thread_of(slot, kWorkTrack),
                            clock_microseconds() - start_microseconds_));
  } else {
    return;
  }
  if (!file_.flush()) log::warning("the --trace ends here, as {} cannot be written: {}", path_, errno_text());
}

void Trace::write(const control::RankSlot& slot, const Span& span, std::int64_t offset) {
  constexpr std::array kNames = {"attention",        "dispatch", "combine",
                                 "with the experts", "experts",  "sampling"};
  if (span.kind == Span::Kind::experts && token_routed_layers_.contains(span.layer)) return;
  const char* step = kStepKindNames.at(static_cast<std::size_t>(span.step));
  int track = kWorkTrack;
  if (span.kind == Span::Kind::away) {
    track += 1 + static_cast<int>(span.ubatch * kStepKinds.size()) + static_cast<int>(span.step);
    name_track(slot, track, fmt::format("stage {} of a {}", span.ubatch, step));
  }
  name_track(slot, kWorkTrack, "work");
  std::string details;
  if (span.kind != Span::Kind::combine) details = fmt::format(R"("rows":{})", span.rows);
  if (span.kind != Span::Kind::combine && span.kind != Span::Kind::sampling) {
    details += fmt::format(R"(,"layer":{})", span.layer);
    if (span.kind != Span::Kind::experts)
      details += fmt::format(R"(,"stage":{},"step":"{}")", span.ubatch, step);
  }
  write_event(fmt::format(R"("ph":"X","name":"{}","pid":{},"tid":{},"ts":{},"dur":{},"args":{{{}}})",
                          kNames.at(static_cast<std::size_t>(span.kind)), process_of(slot),
                          thread_of(slot, track), span.start_microseconds + offset - start_microseconds_,
                          span.end_microseconds - span.start_microseconds, details));
}

void Trace::name_track(const control::RankSlot& slot, int track, std::string_view name) {
  if (!named_tracks_.emplace(slot.id, track).second) return;
  if (track == kWorkTrack) {
    write_event(fmt::format(R"("ph":"M","name":"process_name","pid":{},"args":{{"name":"{} rank {}"}})",
                            process_of(slot), control::word_for(slot.role), slot.index));
  }
  write_event(fmt::format(R"("ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}"}})",
                          process_of(slot), thread_of(slot, track), name));
}

void Trace::write_event(std::string_view fields) { file_ << ",\n{" << fields << '}'; }

}  // namespace cleave::host
