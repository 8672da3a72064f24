#include "server/http/url.hpp"

#include <boost/url/ipv4_address.hpp>
#include <boost/url/pct_string_view.hpp>

#include "base/strings.hpp"

namespace cleave::http {

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {  // one escape at a time, as Boost refuses a whole text for one that is malformed
    const std::string_view piece = text.substr(0, text.find('%', 1));
    const auto encoded = boost::urls::make_pct_string_view(piece);
    decoded += encoded ? encoded->decode() : std::string(piece);
    text.remove_prefix(piece.size());
  }
  return decoded;
}

std::string_view without_final_slash(std::string_view path) {
  return path.size() > 1 && path.ends_with('/') ? path.substr(0, path.size() - 1) : path;
}

// Boost 1.81's parse_authority refuses a name that begins with an address, such as 10.0.0.1.example.com.
std::string host_of(std::string_view authority) {
  const std::size_t colon = authority.find_last_not_of("0123456789");
  if (colon != std::string_view::npos && authority[colon] == ':') authority = authority.substr(0, colon);
  if (authority.ends_with('.')) authority.remove_suffix(1);
  return lowered(std::string(authority));
}

bool is_ip_address(std::string_view host) {
  return host.starts_with('[') || boost::urls::parse_ipv4_address(host).has_value();
}

}  // namespace cleave::http
