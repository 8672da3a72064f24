#include "server/access.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include <arpa/inet.h>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "server/fields.hpp"

namespace cleave::server {
namespace {

/// The name or address in "host:port", in lower case.
std::string host_name(std::string_view authority) {
  const std::size_t colon = authority.find_last_not_of("0123456789");
  if (colon != std::string_view::npos && authority[colon] == ':') authority = authority.substr(0, colon);
  if (authority.ends_with('.')) authority.remove_suffix(1);
  return lowered(std::string(authority));
}

/// The "host:port" of a web page's origin, or "" for any other.
std::string_view authority_of(std::string_view origin) {
  const bool is_web = origin.starts_with("http://") || origin.starts_with("https://");
  return is_web ? origin.substr(origin.find("//") + 2) : "";
}

bool is_loopback(std::string_view origin) {
  constexpr std::array<std::string_view, 3> kHosts = {"localhost", "127.0.0.1", "[::1]"};
  return std::ranges::count(kHosts, host_name(authority_of(origin))) > 0;
}

/// In DNS rebinding, a site points its own name at this machine, so that a browser takes the server for that
/// site. It cannot do so with an address, or with a name that public DNS does not serve.
bool can_be_rebound(const std::string& name) {
  constexpr std::array<std::string_view, 4> kLocalNames = {"", "localhost", "host.docker.internal",
                                                           "host.containers.internal"};
  in_addr ipv4{};
  const bool is_address = name.starts_with('[') || ::inet_pton(AF_INET, name.c_str(), &ipv4) == 1;
  return !is_address && !name.ends_with(".localhost") && std::ranges::count(kLocalNames, name) == 0;
}

/// A proxy may rewrite Host, and browsers send Sec-Fetch-Site only to HTTPS and localhost. So the status page
/// adds a header, which a foreign page could send only after a preflight.
bool is_same_origin(const HttpRequest& request) {
  return (!request.host.empty() && authority_of(request.origin) == request.host) ||
         request.fetch_site == "same-origin" || request.requested_with == "cleave";
}

bool is_among(const std::vector<std::string>& allowed, const std::string& text) {
  return std::ranges::any_of(allowed, [&](const std::string& each) { return each == "*" || each == text; });
}

std::vector<std::string> parse_list(const std::string& text) {
  if (!text.starts_with('[')) return {text};
  return Fields::parse(fmt::format(R"({{"list": {}}})", text), "the list").strings("list");
}

}  // namespace

Access::Access(const ServerOptions& options) : origins_(options.allowed_origins) {
  if (options.api_key) keys_.add(*options.api_key);
  for (const std::string& key : options.keys_from_file) keys_.add(key);
  // A rebound page has no key, and we cannot know all the names of a server on a network.
  const bool checks_hosts = keys_.empty() && (options.allowed_hosts || resolves_to_loopback(options.host));
  hosts_ = options.allowed_hosts.value_or(std::vector<std::string>());
  hosts_.push_back(checks_hosts ? host_name(options.host) : "*");
}

std::optional<ApiError> Access::forbids(const HttpRequest& request) const {
  if (!allows_host(request.host)) {
    return ApiError(
        403, fmt::format("the host {} is not among the server's --allowed-hosts", quote(request.host)));
  }
  if (request.origin.empty() || allows_origin(request.origin)) return std::nullopt;
  if (!is_preflight(request) && is_same_origin(request)) return std::nullopt;
  return ApiError(403, fmt::format("the page's origin {} is not among the server's --allowed-origins",
                                   quote(request.origin)));
}

HttpHeaders Access::cors_headers(const HttpRequest& request) const {
  if (request.origin.empty() || !allows_origin(request.origin)) return {};
  HttpHeaders headers = {{"Access-Control-Allow-Origin", request.origin}, {"Vary", "Origin"}};
  if (is_preflight(request)) {
    headers.insert(headers.end(), {{"Access-Control-Allow-Methods", "GET, POST"},
                                   {"Access-Control-Allow-Headers", request.requested_headers},
                                   {"Access-Control-Max-Age", "600"}});
  } else {
    headers.emplace_back("Access-Control-Expose-Headers", "Retry-After");
  }
  return headers;
}

bool Access::allows_host(const std::string& host) const {
  const std::string name = host_name(host);
  return !can_be_rebound(name) || is_among(hosts_, name);
}

bool Access::allows_origin(const std::string& origin) const {
  return origins_ ? is_among(*origins_, origin) : is_loopback(origin);
}

std::vector<std::string> parse_origins(const std::string& text) {
  std::vector<std::string> origins = parse_list(text);
  for (const std::string& origin : origins) {
    const std::size_t scheme_end = origin.find("://");
    const bool is_origin =
        scheme_end != std::string::npos && origin.find('/', scheme_end + 3) == std::string::npos;
    if (!is_origin && origin != "*" && origin != "null") {
      throw Error("'{}' is neither * nor an origin such as https://example.com:8443, which has no path",
                  origin);
    }
  }
  return origins;
}

std::vector<std::string> parse_hosts(const std::string& text) {
  std::vector<std::string> hosts = parse_list(text);
  for (std::string& host : hosts) {
    if (host != "*" && (host.empty() || host.find_first_of("/*, ") != std::string::npos)) {
      throw Error("'{}' is neither * nor a name such as llm.example.com", host);
    }
    host = host_name(host);
  }
  return hosts;
}

}  // namespace cleave::server
