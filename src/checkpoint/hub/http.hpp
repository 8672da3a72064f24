#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/hub/settings.hpp"

namespace cleave::hub {

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name
  std::string redirect;                        // the absolute URL of a redirect, else empty

  /// Empty if the response has no such header.
  std::string header(const std::string& name) const;
  /// The wait that Retry-After and RateLimit ask for. A 429 always has one, which may be zero.
  std::optional<std::chrono::seconds> asked_wait() const;
  /// The URL that the Link header gives for the rest of a list, else empty.
  std::string next_page() const;
};

using ByteSink = std::function<void(std::string_view)>;

/// A blocking HTTP client with keep-alive. It follows no redirects, and sends the token only to the hub's own
/// origin (scheme, host and port). A request without a complete response throws Unreachable.
class HttpClient {
 public:
  explicit HttpClient(Settings settings);

  Response head(const std::string& url);
  /// On success, `sink` gets the body from byte `offset` on, whether or not the server supports Range. A
  /// server that does stops before `end`.
  Response get(const std::string& url, std::int64_t offset, const ByteSink& sink,
               std::optional<std::int64_t> end = {});

 private:
  void prepare(const std::string& url);
  Response perform(const std::string& url, std::int64_t offset, const ByteSink& sink);

  Settings settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

/// "https://host:port", for messages. The rest of a URL may hold a signature or a password.
std::string public_origin(std::string_view url);

/// Percent-encodes all but letters, digits, "-._~" and the characters of `kept`.
std::string url_encode(std::string_view text, std::string_view kept = "");

}  // namespace cleave::hub
