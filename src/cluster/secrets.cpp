#include "cluster/secrets.hpp"

#include <array>
#include <cstring>
#include <memory>

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <sys/random.h>

#include "base/error.hpp"

namespace cleave {
namespace {

constexpr int kTagBytes = 16;

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}
unsigned char* room_in(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

void check(bool succeeded) {
  if (!succeeded) throw Error("OpenSSL cannot compute HMAC-SHA-256 or AES-256-GCM");
}

/// One message's way through GCM.
class Pass {
 public:
  Pass(std::string_view key, std::uint64_t number, bool encrypts) {
    std::array<unsigned char, 12> nonce{};
    std::memcpy(nonce.data(), &number, sizeof number);
    check(context_ && EVP_CipherInit_ex(context_.get(), EVP_aes_256_gcm(), nullptr, bytes_of(key),
                                        nonce.data(), encrypts ? 1 : 0) == 1);
  }

  std::string run(std::string_view input) {
    std::string output(input.size(), 0);
    int written = 0;
    check(EVP_CipherUpdate(context_.get(), room_in(output), &written, bytes_of(input),
                           static_cast<int>(input.size())) == 1);
    return output;
  }

  void move_tag(int request, std::string& tag) {
    check(EVP_CIPHER_CTX_ctrl(context_.get(), request, kTagBytes, tag.data()) == 1);
  }

  bool finish() {
    std::array<unsigned char, EVP_MAX_BLOCK_LENGTH> nothing{};
    int written = 0;
    return EVP_CipherFinal_ex(context_.get(), nothing.data(), &written) == 1;
  }

 private:
  std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> context_{EVP_CIPHER_CTX_new(),
                                                                           EVP_CIPHER_CTX_free};
};

}  // namespace

std::string random_bytes(std::size_t count) {
  std::string bytes(count, 0);
  if (::getentropy(bytes.data(), count) != 0) throw Error("cannot get random bytes: {}", errno_text());
  return bytes;
}

std::string unique_name() {
  std::string name = "cleave-";
  for (const char byte : random_bytes(16)) name += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return name;
}

std::string sign(std::string_view key, std::string_view message) {
  std::string signature(SHA256_DIGEST_LENGTH, 0);
  check(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(message), message.size(),
             room_in(signature), nullptr) != nullptr);
  return signature;
}

bool is_same_secret(std::string_view first, std::string_view second) {
  return first.size() == second.size() && CRYPTO_memcmp(first.data(), second.data(), first.size()) == 0;
}

std::string Cipher::seal(std::string_view message) {
  Pass pass(key_, count_++, /*encrypts=*/true);
  const std::string body = pass.run(message);
  check(pass.finish());
  std::string tag(kTagBytes, 0);
  pass.move_tag(EVP_CTRL_GCM_GET_TAG, tag);
  return tag + body;
}

std::optional<std::string> Cipher::open(std::string_view sealed) {
  if (sealed.size() < kTagBytes) return std::nullopt;
  Pass pass(key_, count_++, /*encrypts=*/false);
  std::string message = pass.run(sealed.substr(kTagBytes));
  std::string tag(sealed.substr(0, kTagBytes));
  pass.move_tag(EVP_CTRL_GCM_SET_TAG, tag);
  return pass.finish() ? std::optional(std::move(message)) : std::nullopt;
}

}  // namespace cleave
