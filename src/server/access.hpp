#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/api_error.hpp"
#include "server/api_keys.hpp"
#include "server/api_server.hpp"
#include "server/http.hpp"

namespace cleave::server {

/// Who may use the server: the bearers of its keys, and the web pages that browsers may act for.
class Access {
 public:
  explicit Access(const ServerOptions& options);

  /// The 403, on every route, for a request that a foreign web page may have caused.
  std::optional<ApiError> forbids(const HttpRequest& request) const;
  /// As ApiKeys::identify.
  std::optional<std::string> client_of(const HttpRequest& request) const {
    return keys_.identify(request.authorization);
  }
  /// The CORS headers for any response to the request; none unless it is from an allowed origin.
  HttpHeaders cors_headers(const HttpRequest& request) const;
  /// Whether a browser is asking if it may send a request.
  static bool is_preflight(const HttpRequest& request) {
    return request.method == "OPTIONS" && !request.origin.empty();
  }

 private:
  bool allows_host(const std::string& host) const;
  bool allows_origin(const std::string& origin) const;

  ApiKeys keys_;
  std::optional<std::vector<std::string>> origins_;
  std::vector<std::string> hosts_;  // that are allowed beside the local ones
};

/// Reads the value of --allowed-origins: a JSON list, as vLLM takes it, or one origin.
std::vector<std::string> parse_origins(const std::string& text);
/// The same for --allowed-hosts.
std::vector<std::string> parse_hosts(const std::string& text);

}  // namespace cleave::server
