#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/safetensors_file.hpp"

namespace cleave {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

bool leaves_its_folder(const fs::path& name) {
  return name.is_absolute() || std::find(name.begin(), name.end(), "..") != name.end();
}

std::set<std::string> shards_in_index(const fs::path& path) {
  const Json index = read_json_object(path);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    throw Error("{} has no weight_map to name the shards", path.string());
  }
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : map->items()) {
    if (!shard.is_string() || leaves_its_folder(shard.get<std::string>())) {
      throw Error("{} maps {} to {}, which is not a file of its folder", path.string(), tensor, shard.dump());
    }
    shards.insert(shard.get<std::string>());
  }
  return shards;
}

std::set<std::string> weight_files(const fs::path& folder) {
  if (is_listed(folder / kSingleFile)) return {kSingleFile};
  if (is_listed(folder / kIndexFile)) return shards_in_index(folder / kIndexFile);
  throw Error(
      "{} has neither {} nor {}. Weights must be safetensors, not .bin or .gguf; "
      "--load-format dummy runs without any",
      folder.string(), kSingleFile, kIndexFile);
}

class SafetensorsCheckpoint final : public Checkpoint {
 public:
  explicit SafetensorsCheckpoint(const fs::path& folder) : folder_(folder.string()) {
    for (const std::string& name : weight_files(folder)) {
      auto shard = read_safetensors_header(folder / name);
      tensors_.merge(shard);
      if (!shard.empty()) {
        const std::string& twin = shard.begin()->first;
        throw Error("{} is in both {} and {}", twin, tensors_.at(twin).file->path().string(), name);
      }
    }
  }

  bool contains(const std::string& name) const override { return tensors_.contains(name); }

  StoredMatrix tensor(const std::string& name, const Shape& shape) const override {
    if (!contains(name)) throw Error("the checkpoint in {} has no tensor {}", folder_, name);
    const TensorEntry& entry = tensors_.at(name);
    const std::string file = entry.file->path().string();
    if (!entry.dtype) {
      throw Error("{} in {} has the type {}; Cleave reads F32, BF16 and F16", name, file, entry.dtype_name);
    }
    if (entry.shape != shape) {
      throw Error("{} in {} has the shape [{}], but config.json implies [{}]", name, file,
                  fmt::join(entry.shape, ", "), fmt::join(shape, ", "));
    }
    return {entry.bytes / size_of(*entry.dtype) / shape.back(), shape.back(), *entry.dtype,
            [entry](std::int64_t first, std::span<float> out) { entry.read(first, out); }};
  }

  DType main_dtype() const override {
    std::map<DType, std::int64_t> bytes = {{DType::bfloat16, 0}};
    for (const auto& [name, entry] : tensors_) {
      if (entry.dtype) bytes[*entry.dtype] += entry.bytes;
    }
    return std::ranges::max_element(bytes, {}, [](const auto& total) { return total.second; })->first;
  }

 private:
  std::string folder_;
  std::map<std::string, TensorEntry> tensors_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_safetensors(const fs::path& folder, const Config& /*config*/) {
  return std::make_unique<SafetensorsCheckpoint>(folder);
}

}  // namespace cleave
