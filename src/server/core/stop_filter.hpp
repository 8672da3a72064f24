#pragma once

#include <span>
#include <string>
#include <string_view>

namespace cleave::core {

/// Passes text on up to the first stop string, holding back any suffix that may yet become one.
class StopFilter {
 public:
  /// `stops` are not empty strings, and outlive the filter. With `keeps_stop`, the text ends after the stop
  /// string and not before it.
  StopFilter(std::span<const std::string> stops, bool keeps_stop) : stops_(stops), keeps_stop_(keeps_stop) {}

  /// Returns the text that is now safe to show. Unless `armed`, a stop string that ends in `text` passes.
  std::string push(std::string_view text, bool armed);
  /// Releases the suffix, once no more text will continue it.
  std::string finish();
  bool has_stopped() const { return !match_.empty(); }
  /// The stop string that ended the text, or "".
  std::string_view match() const { return match_; }

 private:
  std::size_t undecided_from() const;

  std::span<const std::string> stops_;
  bool keeps_stop_;
  std::string_view match_;
  std::string held_;
};

}  // namespace cleave::core
