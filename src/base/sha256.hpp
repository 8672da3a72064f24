#pragma once

#include <string>
#include <string_view>

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "base/error.hpp"

namespace cleave::inline base {

/// The 32 bytes of the digest.
inline std::string sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  if (SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
             reinterpret_cast<unsigned char*>(digest.data())) == nullptr) {
    throw Error("OpenSSL cannot compute SHA-256");
  }
  return digest;
}

inline std::string hmac_sha256(std::string_view key, std::string_view message) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(),
           reinterpret_cast<unsigned char*>(digest.data()), nullptr) == nullptr) {
    throw Error("OpenSSL cannot compute HMAC-SHA-256");
  }
  return digest;
}

}  // namespace cleave::inline base
