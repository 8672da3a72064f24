#include "host/weights/outline.hpp"

#include <algorithm>
#include <fstream>

#include "base/sha256.hpp"
#include "base/strings.hpp"
#include "checkpoint/hub/model_files.hpp"
#include "checkpoint/hub/names.hpp"
#include "gguf/file_set.hpp"

namespace cleave::host {
namespace {

namespace fs = std::filesystem;

std::string read_start(const InputFile& file, std::int64_t bytes) {
  std::string start(std::min(bytes, file.size()), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  return start;
}

std::string read_whole(const fs::path& path) {
  const InputFile file(path);
  return read_start(file, file.size());
}

void add_header(protocol::Outline& outline, const std::string& name, const InputFile& file,
                std::int64_t bytes) {
  outline.files[name] = read_start(file, bytes);
  outline.stamps[name] = file.stamp();
}

protocol::Outline read_gguf_outline(const fs::path& first_part) {
  protocol::Outline outline{.gguf_file = first_part.filename()};
  const gguf::FileSet set(first_part);
  for (const auto& file : set.files()) {
    std::int64_t header_bytes = gguf::kMaxHeaderBytes;
    for (const auto& [name, tensor] : set.tensors()) {
      if (tensor.file == file) header_bytes = std::min(header_bytes, tensor.offset);
    }
    add_header(outline, file->path().filename(), *file, header_bytes);
  }
  return outline;
}

std::string id_of(std::string_view text) { return to_hex(sha256(text).substr(0, 16)); }

}  // namespace

protocol::Outline read_outline(const protocol::ModelSource& model) {
  const fs::path path = model.path;
  if (gguf::is_gguf(path)) return read_gguf_outline(path);
  protocol::Outline outline;
  const auto add_if_listed = [&](const char* name) {
    if (is_listed(path / name)) outline.files[name] = read_whole(path / name);
  };
  add_if_listed(hub::kConfigFile);
  std::ranges::for_each(hub::kQuantizationFiles, add_if_listed);
  if (model.dummy_weights) return outline;
  for (const hub::WeightLayout& layout : hub::kWeightLayouts) add_if_listed(layout.shard_index);
  for (const auto& [name, stamp] : model.shard_stamps) {
    const InputFile file(path / name);
    std::int64_t length = 0;
    file.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
    add_header(outline, fs::path(name).lexically_normal(), file, length + std::int64_t{sizeof length});
  }
  return outline;
}

std::string weights_id_of(const protocol::Outline& outline) {
  std::string lines;
  for (const auto& [name, stamp] : outline.stamps) {
    lines +=
        fmt::format("{} {} {} {} {}\n", name, stamp.bytes, stamp.changed_seconds, stamp.changed_nanoseconds,
                    outline.files.contains(name) ? id_of(outline.files.at(name)) : "");
  }
  for (const auto& [tensor, digest] : outline.digests) lines += fmt::format("{} {}\n", tensor, digest);
  return id_of(lines);
}

fs::path write_outline(const protocol::Outline& outline, const fs::path& folder) {
  std::string lines;
  for (const auto& [name, bytes] : outline.files) {
    if (!hub::is_contained_path(name))
      throw Error("the front end's model has the file {}, which is not inside its folder",
                  gguf::printable(name));
    lines += fmt::format("{} {}\n", name, id_of(bytes));
  }
  if (!outline.gguf_file.empty() && !outline.files.contains(outline.gguf_file))
    throw Error("the front end's model lacks its file {}", gguf::printable(outline.gguf_file));

  const fs::path model = folder / ("outline-" + id_of(lines));
  for (const auto& [name, bytes] : outline.files) {
    const fs::path path = model / name;
    if (is_listed(path) && read_whole(path) == bytes) continue;
    fs::create_directories(path.parent_path());
    if (!(std::ofstream(path) << bytes << std::flush))
      throw Error("cannot write {}: {}", path.string(), errno_text());
  }
  return outline.gguf_file.empty() ? model : model / outline.gguf_file;
}

}  // namespace cleave::host
