#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "transport/tcp.hpp"

// The cluster's token, and random keys and names. The strings hold raw bytes.
namespace cleave::host {

/// The folder that an XDG variable names, or else its default. Throws if there is neither.
std::filesystem::path xdg_folder(const char* variable, const char* within_home);

std::string random_bytes(std::size_t count);
/// A name that no other process on any host has.
std::string unique_name();

/// Returns CLEAVE_CLUSTER_TOKEN. If that is unset and the front end's `address` is on loopback, it reads a
/// token file that only this user can read, and creates the file if needed. Otherwise it throws.
std::string cluster_token(const transport::tcp::Address& address);

}  // namespace cleave::host
