#pragma once

#include <string>
#include <string_view>

namespace cleave::http {

/// A '%' that begins no escape stands for itself.
std::string percent_decoded(std::string_view text);

/// Leaves the path "/" as it is.
std::string_view without_final_slash(std::string_view path);

/// The name or address in "host:port", in lower case and without a final dot.
std::string host_of(std::string_view authority);

bool is_ip_address(std::string_view host);

}  // namespace cleave::http
