#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/hub/response.hpp"
#include "checkpoint/hub/settings.hpp"

namespace cleave::hub {

using ByteSink = std::function<void(std::string_view)>;

/// One request at a time, over connections that stay open. It follows no redirect, and shows the token to the
/// hub's own scheme, host and port alone. A request that gets no whole answer throws Unreachable.
class HttpClient {
 public:
  explicit HttpClient(Settings settings);

  Response head(const std::string& url);
  /// If the status is a success, `sink` gets the body from byte `offset` on, whether or not the server can
  /// seek.
  Response get(const std::string& url, std::int64_t offset, const ByteSink& sink);

 private:
  void prepare(const std::string& url);
  Response perform(const std::string& url, std::int64_t offset, const ByteSink& sink);

  Settings settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

/// "https://host:port". Messages name this, as the rest of a URL may hold a signature or a password.
std::string public_origin(std::string_view url);

/// Percent-encodes all but letters, digits, "-._~" and the characters of `kept`.
std::string url_encode(std::string_view text, std::string_view kept = "");

}  // namespace cleave::hub
