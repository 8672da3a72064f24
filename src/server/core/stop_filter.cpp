#include "server/core/stop_filter.hpp"

#include <algorithm>
#include <utility>

namespace cleave::core {

std::string StopFilter::push(std::string_view text, bool armed) {
  if (has_stopped()) return {};
  const std::size_t old_size = held_.size();
  held_ += text;

  std::size_t first_match = std::string::npos;
  std::size_t cut = 0;
  for (const std::string& stop : stops_) {
    // A match that ends in the old text has already been let through.
    const std::size_t match = held_.find(stop, old_size - std::min(old_size, stop.size() - 1));
    if (armed && match < first_match) {
      first_match = match;
      match_ = stop;
      cut = keeps_stop_ ? match + stop.size() : match;
    }
  }
  if (!has_stopped()) cut = undecided_from();

  std::string safe = held_.substr(0, cut);
  held_.erase(0, has_stopped() ? held_.size() : cut);
  return safe;
}

std::string StopFilter::finish() { return std::exchange(held_, {}); }

// Stop strings are UTF-8, so a suffix that begins one begins on a whole character.
std::size_t StopFilter::undecided_from() const {
  for (std::size_t start = 0; start < held_.size(); ++start) {
    const std::string_view suffix = std::string_view(held_).substr(start);
    if (std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(suffix); })) {
      return start;
    }
  }
  return held_.size();
}

}  // namespace cleave::core
