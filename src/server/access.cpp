#include "server/access.hpp"

#include <algorithm>
#include <array>
#include <sstream>
#include <string_view>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/sha256.hpp"
#include "base/strings.hpp"
#include "server/core/fields.hpp"
#include "server/http/server.hpp"
#include "server/http/url.hpp"

namespace cleave::server {
namespace {

std::string bearer_token(const http::Request& request) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string header = request.header("authorization");
  if (lowered(header.substr(0, kScheme.size())) != kScheme) return {};
  return std::string(trimmed(std::string_view(header).substr(kScheme.size())));
}

/// The "host:port" of a web page's origin, or "" for any other.
std::string_view authority_of(std::string_view origin) {
  const bool is_web = origin.starts_with("http://") || origin.starts_with("https://");
  return is_web ? origin.substr(origin.find("//") + 2) : "";
}

bool is_loopback(std::string_view origin) {
  constexpr std::array<std::string_view, 3> kHosts = {"localhost", "127.0.0.1", "[::1]"};
  return std::ranges::count(kHosts, http::host_of(authority_of(origin))) > 0;
}

/// In DNS rebinding, a site points its own name at this machine, so that a browser takes the server for that
/// site. It cannot do so with an address, or with a name that public DNS does not serve.
bool can_be_rebound(const std::string& name) {
  constexpr std::array<std::string_view, 4> kLocalNames = {"", "localhost", "host.docker.internal",
                                                           "host.containers.internal"};
  return !http::is_ip_address(name) && !name.ends_with(".localhost") &&
         std::ranges::count(kLocalNames, name) == 0;
}

/// A proxy may rewrite Host, and browsers send Sec-Fetch-Site only to HTTPS and localhost. So the status page
/// adds a header, which a foreign page could send only after a preflight.
bool is_same_origin(const http::Request& request) {
  const std::string host = request.header("host");
  return (!host.empty() && authority_of(request.header("origin")) == host) ||
         request.header("sec-fetch-site") == "same-origin" || request.header("x-requested-with") == "cleave";
}

bool is_among(const std::vector<std::string>& allowed, const std::string& text) {
  return std::ranges::any_of(allowed, [&](const std::string& each) { return each == "*" || each == text; });
}

std::vector<std::string> parse_list(const std::string& text) {
  if (!text.starts_with('[')) return {text};
  return core::Fields::parse(fmt::format(R"({{"list": {}}})", text), "the list").strings("list");
}

}  // namespace

Access::Access(const ServerOptions& options) : origins_(options.allowed_origins) {
  if (options.api_key == "") throw Error("--api-key is empty; give it a key, or leave it out");
  if (options.api_key) key_digests_.insert(sha256(*options.api_key));
  for (const std::string& key : options.keys_from_file) key_digests_.insert(sha256(key));
  // A rebound page has no key, and we cannot know all the names of a server on a network.
  const bool checks_hosts =
      key_digests_.empty() && (options.allowed_hosts || http::resolves_to_loopback(options.host));
  hosts_ = options.allowed_hosts.value_or(std::vector<std::string>());
  hosts_.push_back(checks_hosts ? http::host_of(options.host) : "*");
}

std::optional<std::string> Access::identify(const http::Request& request) const {
  if (key_digests_.empty()) return "";
  // Anthropic's clients may send both headers, of which only one is meant for this server.
  for (const std::string& key : {bearer_token(request), request.header("x-api-key")}) {
    // Digests are compared, so the time taken does not tell how much of a guess was right.
    const auto found = key_digests_.find(sha256(key));
    if (!key.empty() && found != key_digests_.end()) return *found;
  }
  return std::nullopt;
}

std::optional<core::ApiError> Access::forbids(const http::Request& request) const {
  if (const std::string host = request.header("host"); !allows_host(host)) {
    return core::ApiError(
        403, fmt::format("the host {} is not among the server's --allowed-hosts", core::quote(host)));
  }
  const std::string origin = request.header("origin");
  if (origin.empty() || allows_origin(origin)) return std::nullopt;
  if (!is_preflight(request) && is_same_origin(request)) return std::nullopt;
  return core::ApiError(403, fmt::format("the page's origin {} is not among the server's --allowed-origins",
                                         core::quote(origin)));
}

http::Headers Access::cors_headers(const http::Request& request) const {
  const std::string origin = request.header("origin");
  if (origin.empty() || !allows_origin(origin)) return {};
  http::Headers headers = {{"Access-Control-Allow-Origin", origin}, {"Vary", "Origin"}};
  if (is_preflight(request)) {
    headers.insert(headers.end(),
                   {{"Access-Control-Allow-Methods", "GET, POST, DELETE"},
                    {"Access-Control-Allow-Headers", request.header("access-control-request-headers")},
                    {"Access-Control-Max-Age", "600"}});
  } else {
    headers.emplace_back("Access-Control-Expose-Headers", "Retry-After");
  }
  return headers;
}

bool Access::allows_host(const std::string& host) const {
  const std::string name = http::host_of(host);
  return !can_be_rebound(name) || is_among(hosts_, name);
}

bool Access::allows_origin(const std::string& origin) const {
  return origins_ ? is_among(*origins_, origin) : is_loopback(origin);
}

std::vector<std::string> read_api_key_file(const std::filesystem::path& file) {
  std::vector<std::string> keys;
  std::istringstream lines(read_text_file(file));
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    const std::string_view key = trimmed(line);
    if (key.empty() || key.starts_with('#')) continue;
    if (std::ranges::any_of(key, [](unsigned char c) { return c <= ' '; })) {
      throw Error(
          "line {} of {} has more than one word; give each key, and each # comment, a line of its own",
          number, file.string());
    }
    keys.emplace_back(key);
  }
  if (keys.empty()) throw Error("{} holds no key", file.string());
  return keys;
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
    host = http::host_of(host);
  }
  return hosts;
}

}  // namespace cleave::server
