#include "gguf/file_set.hpp"

#include <algorithm>
#include <utility>

#include "base/strings.hpp"

namespace cleave::gguf {
namespace {

constexpr std::string_view kTensorCountKey = "split.tensors.count";

Header read_file_header(const InputFile& file) {
  refuse_lfs_pointer(file);
  return read_header({file.path().string(), file.size(),
                      [&](std::int64_t offset, std::span<std::byte> out) { file.read_at(offset, out); }});
}

/// Checks that a part is what its name says. Merging a set leaves a count of 0.
void check_place_in_set(const Metadata& part, std::int64_t index, std::int64_t count) {
  const int own_count = std::max(part.get_or("split.count", 1), 1);
  const std::int64_t own_index = own_count == 1 ? 0 : part.get<int>("split.no");
  if (own_index == index && own_count == count) return;
  if (count == 1) {
    throw Error(
        "{} is part {} of {} of a split set; keep the parts in one folder, named as NAME-{:05}-of-{:05}.gguf",
        part.file_name(), own_index + 1, own_count, own_index + 1, own_count);
  }
  throw Error("{} is not from this split set: its header says that it is part {} of {}", part.file_name(),
              own_index + 1, own_count);
}

}  // namespace

FileSet::FileSet(const std::filesystem::path& path) {
  const std::vector<std::string> names = part_names(path.string());
  const bool is_split = names.size() > 1;
  for (const std::string& name : names) {
    const std::int64_t index = std::ssize(files_);
    if (is_split && !is_listed(name))
      throw Error("{} is missing: it is part {} of {} of the model", name, index + 1, names.size());
    const auto& file = files_.emplace_back(std::make_shared<const InputFile>(name));
    Header header = read_file_header(*file);
    check_place_in_set(header.metadata, index, std::ssize(names));
    if (index == 0) {
      metadata_ = header.metadata;
    } else if (header.metadata.get<int>(kTensorCountKey) != metadata_.get<int>(kTensorCountKey)) {
      throw Error("{} is not from the same split set as {}: they differ in {}", name, names[0],
                  kTensorCountKey);
    }
    for (TensorInfo& tensor : header.tensors) {
      tensor.file = file;
      const auto [held, is_new] = tensors_.try_emplace(tensor.name, tensor);
      if (!is_new) {
        throw Error("{} has the tensor {}, which is already in {}", name, printable(tensor.name),
                    held->second.file->path().string());
      }
    }
  }
  if (is_split && metadata_.get<int>(kTensorCountKey) != std::ssize(tensors_)) {
    throw metadata_.error(
        kTensorCountKey,
        fmt::format("is {}, but the parts hold {}; one is from another split set",
                    metadata_.get<int>(kTensorCountKey), counted(std::ssize(tensors_), "tensor")));
  }
}

const TensorInfo* FileSet::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

void FileSet::check_complete() const {
  std::map<const InputFile*, std::int64_t> ends;
  for (const auto& [name, tensor] : tensors_) {
    std::int64_t& end = ends[tensor.file.get()];
    end = std::max(end, tensor.offset + tensor.bytes);
  }
  for (const auto& file : files_) {
    if (file->size() < ends[file.get()]) {
      const bool is_piece = file->path().extension().string().starts_with(".part1of");
      throw Error("{} is cut short: it has {} bytes, and its tensors need {}; {}", file->path().string(),
                  file->size(), ends[file.get()],
                  is_piece ? "join its pieces with cat" : "download it again");
    }
  }
}

}  // namespace cleave::gguf
