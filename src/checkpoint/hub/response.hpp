#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

namespace cleave::hub {

struct Response {
  long status = 0;
  /// By lower-case name.
  std::map<std::string, std::string> headers;
  /// The absolute URL that a redirect names, else empty.
  std::string redirect;

  /// Empty if the response has no such header.
  std::string header(const std::string& name) const;
  /// How long to stay away, by Retry-After and RateLimit. A 429 always has one, which may be zero.
  std::optional<std::chrono::seconds> asked_wait() const;
  /// The URL that the Link header gives for the rest of a list, else empty.
  std::string next_page() const;
};

}  // namespace cleave::hub
