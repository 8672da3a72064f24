#include "checkpoint/hub/gguf_headers.hpp"

#include <string>

#include "gguf/header.hpp"

namespace cleave::hub {

void fetch_gguf_header(RemoteRepo& remote, const CachedRepo& cached, const RemoteFile& file,
                       RetryBudget retry_budget) {
  std::string bytes;
  const auto read = [&](std::int64_t offset, std::span<std::byte> out) {
    with_retries(retry_budget, [&] { remote.read_at(file, offset, out); });
    bytes.append(reinterpret_cast<const char*>(out.data()), out.size());
  };
  const gguf::Header header = gguf::read_header({"the hub's " + file.name, file.size, read});
  const std::int64_t end =
      header.tensors.empty() ? 0 : header.tensors.back().offset + header.tensors.back().bytes;
  if (end > file.size) {
    throw Error("the hub's {} is cut short: it has {} bytes, and its tensors need {}; choose another file",
                file.name, file.size, end);
  }
  bytes.resize(header.bytes);
  cached.write_header(file.commit, file.name, bytes);
}

}  // namespace cleave::hub
