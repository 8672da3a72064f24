#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "transport/tcp.hpp"

// The cluster's token, and the keys and names that it draws. The strings are bytes.
namespace cleave::host {

std::string random_bytes(std::size_t count);
/// A name that no other process on any host has.
std::string unique_name();

/// CLEAVE_CLUSTER_TOKEN. Without it, and only if the front end's `address` is on loopback, the token in a
/// file that this user alone can read, which the first command to need it makes.
std::string cluster_token(const transport::tcp::Address& address);

}  // namespace cleave::host
