#include <array>
#include <string_view>

#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "base/sha256.hpp"
#include "server/monitor/monitor.hpp"

namespace cleave::monitor {
namespace {

constexpr char kPage[] =
#include <status.html.inc>
    ;

std::string sha256_in_base64(std::string_view text) {
  const std::string digest = sha256(text);
  std::array<unsigned char, std::size_t{2} * SHA256_DIGEST_LENGTH> encoded{};
  const int size = EVP_EncodeBlock(encoded.data(), reinterpret_cast<const unsigned char*>(digest.data()),
                                   SHA256_DIGEST_LENGTH);
  return {encoded.begin(), encoded.begin() + size};
}

/// The sources of a Content-Security-Policy that allow the page's elements of this kind, as they stand.
std::string hashes_of(std::string_view tag) {
  const std::string opening = fmt::format("<{}>", tag);
  const std::string closing = fmt::format("</{}>", tag);
  std::string sources;
  for (std::string_view rest = kPage; rest.find(opening) != std::string_view::npos;) {
    rest.remove_prefix(rest.find(opening) + opening.size());
    sources += fmt::format(" 'sha256-{}'", sha256_in_base64(rest.substr(0, rest.find(closing))));
  }
  return sources;
}

}  // namespace

http::Response status_page() {
  const std::string policy = fmt::format(
      "default-src 'none'; script-src{}; style-src{}; connect-src 'self'; img-src data:; base-uri 'none'; "
      "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
      hashes_of("script"), hashes_of("style"));
  return {.body = kPage,
          .content_type = "text/html; charset=utf-8",
          .headers = {{"Content-Security-Policy", policy},
                      {"X-Content-Type-Options", "nosniff"},
                      {"Cache-Control", "no-cache"}}};
}

}  // namespace cleave::monitor
