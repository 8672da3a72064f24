#include "host/weights/hub_shards.hpp"

#include <mutex>

#include "checkpoint/hub/locate.hpp"
#include "checkpoint/supply.hpp"
#include "gguf/file_names.hpp"

namespace cleave::host {
namespace {

/// A GGUF set is opened by its headers, as only those say which part has a tensor.
class GgufParts final : public checkpoint::TensorSupply {
 public:
  explicit GgufParts(std::string name) : name_(std::move(name)) {}

  void read(const checkpoint::TensorEntry& tensor, std::int64_t first_byte,
            std::span<std::byte> out) override {
    part_with(tensor).read_at(tensor.offset + first_byte, out);
  }

  void prefetch(const checkpoint::TensorEntry& tensor, std::int64_t first_byte, std::int64_t bytes) override {
    part_with(tensor).prefetch(tensor.offset + first_byte, bytes);
  }

  void keep(const checkpoint::TensorEntry& tensor) override { part_with(tensor); }

  bool has_file_of(const checkpoint::TensorEntry& tensor) override {
    return is_listed(hub::path_of_shard(name_, tensor.file->path()));
  }

 private:
  const InputFile& part_with(const checkpoint::TensorEntry& tensor) {
    const std::filesystem::path& header = tensor.file->path();
    const std::lock_guard lock(mutex_);
    if (!parts_.contains(header)) parts_.emplace(header, hub::download_shard(name_, header));
    return parts_.at(header);
  }

  std::string name_;
  std::mutex mutex_;
  std::map<std::filesystem::path, InputFile> parts_;
};

}  // namespace

std::unique_ptr<checkpoint::Checkpoint> open_from_hub(const protocol::ModelSource& model,
                                                      const std::string& name,
                                                      const checkpoint::Config& config) {
  if (gguf::is_gguf(model.path))
    return checkpoint::open_supplied(model.path, config, std::make_shared<GgufParts>(name));
  return checkpoint::open_safetensors(
      model.path, config, [name](const std::filesystem::path& shard) { hub::download_shard(name, shard); });
}

}  // namespace cleave::host
