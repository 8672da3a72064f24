#pragma once

#include <string>

namespace cleave::replay {

/// A server's address as users give it: with or without the scheme, /v1 and a last slash.
struct BaseUrl {
  /// Throws an Error unless `text` is an HTTP or HTTPS address.
  explicit BaseUrl(const std::string& text);

  std::string full;   // ends with /v1
  std::string shown;  // the same, without a user or password
  bool is_loopback = false;
};

}  // namespace cleave::replay
