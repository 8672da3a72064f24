#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/api_server.hpp"
#include "server/core/api_error.hpp"
#include "server/http/message.hpp"

namespace cleave::server {

/// Who may use the server: the holders of its keys, and the web pages that browsers may act for.
class Access {
 public:
  explicit Access(const ServerOptions& options);

  /// The 403, on every route, for a request that a foreign web page may have caused.
  std::optional<core::ApiError> forbids(const http::Request& request) const;
  /// The client: the digest of the request's key, or "" on a server without keys. Nothing for a wrong key.
  std::optional<std::string> identify(const http::Request& request) const;
  /// The CORS headers for any response to the request; none unless it is from an allowed origin.
  http::Headers cors_headers(const http::Request& request) const;
  /// Whether a browser is asking if it may send a request.
  static bool is_preflight(const http::Request& request) {
    return request.method == "OPTIONS" && !request.header("origin").empty();
  }

 private:
  bool allows_host(const std::string& host) const;
  bool allows_origin(const std::string& origin) const;

  std::set<std::string> key_digests_;
  std::optional<std::vector<std::string>> origins_;
  std::vector<std::string> hosts_;  // that are allowed beside the local ones
};

/// Reads a key from each line that is neither blank nor a comment.
std::vector<std::string> read_api_key_file(const std::filesystem::path& file);
/// Reads the value of --allowed-origins: a JSON list, as vLLM takes it, or one origin.
std::vector<std::string> parse_origins(const std::string& text);
/// The same for --allowed-hosts.
std::vector<std::string> parse_hosts(const std::string& text);

}  // namespace cleave::server
