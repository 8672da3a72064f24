#include "checkpoint/hub/http.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <ctime>
#include <exception>
#include <sstream>
#include <utility>

#include <curl/curl.h>

#include "base/strings.hpp"
#include "checkpoint/hub/errors.hpp"

namespace cleave::hub {
namespace {

constexpr long kOk = 200;
constexpr long kPartialContent = 206;

/// What libcurl's callbacks share. An exception must not unwind through C, so it waits in `failure`.
struct Transfer {
  CURL* curl;
  std::int64_t bytes_to_skip;
  const ByteSink& sink;
  Response response;
  std::exception_ptr failure;
};

std::size_t on_header(char* data, std::size_t /*one*/, std::size_t count, void* context) {
  auto& headers = static_cast<Transfer*>(context)->response.headers;
  const std::string_view line(data, count);
  if (line.starts_with("HTTP/")) {
    headers.clear();  // Those were a proxy's, or an interim response's.
  } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
    headers[lowered(std::string(line.substr(0, colon)))] = trimmed(line.substr(colon + 1));
  }
  return count;
}

std::size_t on_body(char* data, std::size_t /*one*/, std::size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  long status = 0;
  curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &status);
  if (status != kOk && status != kPartialContent) return count;
  const std::size_t skipped = status == kOk ? std::min<std::size_t>(transfer.bytes_to_skip, count) : 0;
  transfer.bytes_to_skip -= static_cast<std::int64_t>(skipped);
  try {
    transfer.sink({data + skipped, count - skipped});
    return count;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

[[noreturn]] void report_failure(CURLcode code, std::string_view detail, const std::string& url) {
  const std::string cause = fmt::format("no answer from {}: {}", public_origin(url),
                                        detail.empty() ? curl_easy_strerror(code) : trimmed(detail));
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      throw Unreachable("{}; check REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE, SSL_CERT_FILE and SSL_CERT_DIR",
                        cause);
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
      throw Unreachable("{}; check HF_ENDPOINT and the proxy variables", cause);
    default: throw TransientError("{}", cause);
  }
}

std::string_view origin(std::string_view url) { return url.substr(0, url.find('/', url.find("//") + 2)); }

using Seconds = std::optional<std::int64_t>;

/// Retry-After is a number of seconds, or a date by the server's clock.
Seconds parse_retry_after(const Response& response) {
  const std::string text = response.header("retry-after");
  if (const auto seconds = parse_number<std::uint32_t>(text)) return *seconds;
  const std::time_t then = curl_getdate(text.c_str(), nullptr);
  if (then < 0) return std::nullopt;
  const std::time_t now = curl_getdate(response.header("date").c_str(), nullptr);
  return std::max<std::int64_t>(then - (now < 0 ? std::time(nullptr) : now), 0);
}

/// RateLimit lists quotas as `"name";r=REMAINING;t=SECONDS`. This is the time until none is used up.
std::int64_t quota_reset(const Response& response) {
  std::int64_t longest = 0;
  std::istringstream quotas(response.header("ratelimit"));
  for (std::string quota; std::getline(quotas, quota, ',');) {
    std::erase(quota, ' ');
    quota += ';';
    const std::size_t key = quota.find(";t=");
    if (key == std::string::npos || quota.find(";r=0;") == std::string::npos) continue;
    const std::string seconds = quota.substr(key + 3, quota.find(';', key + 3) - (key + 3));
    // One more, as the seconds may have been rounded down.
    longest = std::max(longest, std::int64_t{1} + parse_number<std::uint32_t>(seconds).value_or(0));
  }
  return longest;
}

}  // namespace

HttpClient::HttpClient(Settings settings)
    : settings_(std::move(settings)), curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) throw Error("cannot start libcurl");
}

Response HttpClient::head(const std::string& url) {
  prepare(url);
  curl_easy_setopt(curl_.get(), CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl_.get(), CURLOPT_TIMEOUT, long{settings_.metadata_timeout.count()});
  return perform(url, 0, [](std::string_view) {});
}

Response HttpClient::get(const std::string& url, std::int64_t offset, const ByteSink& sink,
                         std::optional<std::int64_t> end) {
  constexpr long kBufferBytes = 1L << 19;
  prepare(url);
  curl_easy_setopt(curl_.get(), CURLOPT_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(curl_.get(), CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl_.get(), CURLOPT_LOW_SPEED_TIME, long{settings_.stall_timeout.count()});
  const std::string range = fmt::format("{}-{}", offset, end ? std::to_string(*end - 1) : "");
  if (offset > 0 || end) curl_easy_setopt(curl_.get(), CURLOPT_RANGE, range.c_str());
  return perform(url, offset, sink);
}

void HttpClient::prepare(const std::string& url) {
  // Fixed, so that a firewall that drops packets is noticed however long the configured timeouts are.
  constexpr long kConnectSeconds = 20;
  CURL* const curl = curl_.get();
  const auto set_if_given = [curl](CURLoption option, const std::string& value) {
    if (!value.empty()) curl_easy_setopt(curl, option, value.c_str());
  };
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "cleave");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set_if_given(CURLOPT_CAINFO, settings_.ca_file);
  set_if_given(CURLOPT_CAPATH, settings_.ca_folder);
  set_if_given(CURLOPT_PROXY_CAINFO, settings_.ca_file);
  set_if_given(CURLOPT_PROXY_CAPATH, settings_.ca_folder);
  if (url.starts_with("http://")) set_if_given(CURLOPT_PROXY, settings_.plain_http_proxy);
}

Response HttpClient::perform(const std::string& url, std::int64_t offset, const ByteSink& sink) {
  CURL* const curl = curl_.get();
  // A compressed body would have another length and ETag than the file.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (!settings_.token.empty() && origin(url) == origin(settings_.endpoint)) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + settings_.token).c_str());
  }
  Transfer transfer{.curl = curl, .bytes_to_skip = offset, .sink = sink};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  const CURLcode code = curl_easy_perform(curl);

  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) transfer.response.redirect = redirect;
  curl_easy_reset(curl);  // The options point at this function's variables.

  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK) report_failure(code, detail.data(), url);
  return std::move(transfer.response);
}

std::string public_origin(std::string_view url) {
  std::string text(origin(url));
  const std::size_t host = text.find("//") + 2;
  if (const std::size_t at = text.rfind('@'); at != std::string::npos) text.erase(host, at + 1 - host);
  return text;
}

std::string url_encode(std::string_view text, std::string_view kept) {
  constexpr std::string_view kUnreserved = "-._~";
  std::string encoded;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (byte < 0x80 && std::isalnum(byte) != 0) ||
                       kUnreserved.find(c) != std::string_view::npos ||
                       kept.find(c) != std::string_view::npos;
    encoded += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::optional<std::chrono::seconds> Response::asked_wait() const {
  constexpr long kRateLimited = 429;
  Seconds seconds = parse_retry_after(*this);
  if (status == kRateLimited) seconds = std::max(seconds.value_or(0), quota_reset(*this));
  return seconds ? std::optional(std::chrono::seconds(*seconds)) : std::nullopt;
}

std::string Response::next_page() const {
  const std::string links = header("link");
  const std::size_t relation = links.find(R"(rel="next")");
  const std::size_t start = links.rfind('<', relation);
  if (relation == std::string::npos || start == std::string::npos) return "";
  return links.substr(start + 1, links.find('>', start) - (start + 1));
}

}  // namespace cleave::hub
