#pragma once

#include <string>
#include <string_view>

#include <openssl/sha.h>

#include "base/error.hpp"

namespace cleave {

/// The 32 bytes of the digest.
inline std::string sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  if (SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
             reinterpret_cast<unsigned char*>(digest.data())) == nullptr) {
    throw Error("OpenSSL cannot compute SHA-256");
  }
  return digest;
}

}  // namespace cleave
