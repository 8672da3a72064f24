#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "transport/tcp.hpp"

// The cluster's token, and random keys and names. The strings hold raw bytes.
namespace cleave::host {

std::string random_bytes(std::size_t count);
/// A name that no other process on any host has.
std::string unique_name();

/// Returns CLEAVE_CLUSTER_TOKEN. If that is unset and the front end's `address` is on loopback, it reads a
/// token file that only this user can read, and creates the file if needed. Otherwise it throws.
std::string cluster_token(const transport::tcp::Address& address);

}  // namespace cleave::host
