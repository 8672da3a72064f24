#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// What the cluster needs of cryptography. The strings are bytes.
namespace cleave {

std::string random_bytes(std::size_t count);
/// A name that no other process on any host has.
std::string unique_name();

/// HMAC-SHA-256.
std::string sign(std::string_view key, std::string_view message);
/// Takes the same time wherever they differ.
bool is_same_secret(std::string_view first, std::string_view second);

/// AES-256-GCM for one direction of a link. Messages are numbered, so none can be repeated or moved.
class Cipher {
 public:
  /// `key` is a result of `sign`.
  explicit Cipher(std::string key) : key_(std::move(key)) {}

  std::string seal(std::string_view message);
  /// Nothing unless this is the next message that the same key sealed.
  std::optional<std::string> open(std::string_view sealed);

 private:
  std::string key_;
  std::uint64_t count_ = 0;
};

}  // namespace cleave
