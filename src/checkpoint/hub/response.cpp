#include "checkpoint/hub/response.hpp"

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <sstream>

#include <curl/curl.h>

#include "base/strings.hpp"

namespace cleave::hub {
namespace {

using Seconds = std::optional<std::int64_t>;

/// Retry-After is a number of seconds, or a date by the server's clock.
Seconds retry_after(const Response& response) {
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

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::optional<std::chrono::seconds> Response::asked_wait() const {
  constexpr long kRateLimited = 429;
  Seconds seconds = retry_after(*this);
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
