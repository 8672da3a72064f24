#include "checkpoint/hub/checksum.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include <openssl/evp.h>

#include "base/byte_size.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/strings.hpp"
#include "checkpoint/hub/names.hpp"

namespace cleave::hub {
namespace {

class Digest {
 public:
  explicit Digest(const EVP_MD* algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    if (!context_ || EVP_DigestInit_ex(context_.get(), algorithm, nullptr) != 1) {
      throw Error("OpenSSL does not offer {}; check its configuration", EVP_MD_name(algorithm));
    }
  }

  void add(std::span<const std::byte> bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  std::string finish_as_hex() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
    unsigned int count = 0;
    EVP_DigestFinal_ex(context_.get(), bytes.data(), &count);
    return to_hex({reinterpret_cast<const char*>(bytes.data()), count});
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_;
};

}  // namespace

bool matches_checksum(const std::filesystem::path& path, std::string_view checksum) {
  const InputFile file(path);
  Digest digest(is_sha1(checksum) ? EVP_sha1() : EVP_sha256());
  if (is_sha1(checksum)) {
    const std::string git_header = fmt::format("blob {}{}", file.size(), '\0');
    digest.add(std::as_bytes(std::span(git_header)));
  }
  std::vector<std::byte> buffer(kMiB);
  for (std::int64_t offset = 0; offset < file.size(); offset += kMiB) {
    const auto piece = std::span(buffer).first(std::min(kMiB, file.size() - offset));
    file.read_at(offset, piece);
    digest.add(piece);
  }
  return digest.finish_as_hex() == checksum;
}

}  // namespace cleave::hub
