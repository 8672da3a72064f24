#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include "checkpoint/gguf/gguf_checkpoint.hpp"
#include "checkpoint/quantized_tensor.hpp"
#include "checkpoint/supply.hpp"

namespace cleave::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kModelSlimFile = "quant_model_weights.safetensors";
constexpr const char* kIndexSuffix = ".index.json";

bool leaves_its_folder(const fs::path& name) {
  return name.is_absolute() || std::find(name.begin(), name.end(), "..") != name.end();
}

/// The tensors that each file is said to hold.
using WeightFiles = std::map<std::string, std::vector<std::string>>;

WeightFiles shards_in_index(const fs::path& path) {
  const Json index = read_json_object(path);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    throw Error("{} has no weight_map to name the shards", path.string());
  }
  WeightFiles shards;
  for (const auto& [tensor, shard] : map->items()) {
    if (!shard.is_string() || leaves_its_folder(shard.get<std::string>())) {
      throw Error("{} maps {} to {}, which is not a file of its folder", path.string(), tensor, shard.dump());
    }
    shards[shard.get<std::string>()].push_back(tensor);
  }
  return shards;
}

WeightFiles weight_files(const fs::path& folder) {
  for (const std::string name : {kSingleFile, kModelSlimFile}) {
    if (is_listed(folder / name)) return {{name, {}}};
    if (const fs::path index = folder / (name + kIndexSuffix); is_listed(index))
      return shards_in_index(index);
  }
  throw Error(
      "{} has neither {} nor {}{}. Weights must be safetensors or GGUF, not .bin; "
      "--load-format dummy runs without any",
      folder.string(), kSingleFile, kSingleFile, kIndexSuffix);
}

class SafetensorsCheckpoint final : public FileCheckpoint {
 public:
  using Download = std::function<void(const fs::path&)>;

  SafetensorsCheckpoint(const fs::path& folder, const Config& config, ShardFiles shards,
                        const std::shared_ptr<TensorSupply>& supply = nullptr, Download download = nullptr)
      : FileCheckpoint(supply),
        folder_(folder.string()),
        quantization_(read_quantization(config)),
        download_(std::move(download)) {
    check_quantization_files(folder);
    for (const auto& [name, listed] : weight_files(folder)) {
      if (shards == ShardFiles::present && !is_listed(folder / name)) {
        for (const std::string& tensor : listed) shard_of_absent_[tensor] = name;
        continue;
      }
      add_shard(name, read_safetensors_header(folder / name, /*may_end_early=*/supply != nullptr));
    }
  }

  bool contains(const std::string& name) const override {
    return std::ranges::any_of(names_of_codes(name), [&](const std::string& stored) {
      return tensors().contains(stored) || shard_of_absent_.contains(stored);
    });
  }

  StoredMatrix tensor(const std::string& name, const Shape& shape) const override {
    const TensorEntry& entry = find_weight(name);
    if (holds_codes(entry)) return quantized_tensor(parts_of(entry), shape, quantization_);
    if (name.ends_with(".weight")) entry.check_type({"F32", "BF16", "F16", "F8_E4M3", "I8", "U8"});
    entry.check_type({"F32", "BF16", "F16", "I64", "I32"});
    entry.check_shape(shape);
    return entry.matrix(rows_in(shape), shape.back());
  }

  DiskTable disk_table(const std::string& name, std::int64_t rows, std::int64_t cols) const override {
    const TensorEntry& stored = find(name);
    stored.check_type({"F32", "BF16", "F16", "F8_E4M3"});
    stored.check_shape({rows, cols});
    const TensorEntry entry = stored.as_disk_table();
    return {[entry, cols](std::int64_t row, std::span<float> out) { entry.read(row * cols, out); },
            std::bind_front(&TensorEntry::prefetch_row, entry), holds_codes(entry)};
  }

  std::optional<std::vector<std::int64_t>> integers(const std::string& name, int count) const override {
    const TensorEntry& entry = find(name);
    entry.check_type({"I64"});
    entry.check_shape({count});
    std::vector<std::int64_t> values(count);
    entry.read_bytes(0, std::as_writable_bytes(std::span(values)));
    return values;
  }

  std::string name_in_model(const std::string& stored) const override { return name_of_weight(stored); }

  std::vector<std::string> scales_of(const std::string& name) const override {
    const TensorEntry& entry = find(name);
    return holds_codes(entry) ? parts_of(entry).names() : std::vector<std::string>{};
  }

 private:
  /// Null if there is none. One whose shard cannot be had is an error, lest a weight be read without a part.
  const TensorEntry* look_up(const std::string& name) const {
    if (const auto entry = tensors().find(name); entry != tensors().end()) return &entry->second;
    if (!shard_of_absent_.contains(name)) return nullptr;
    const std::string shard = shard_of_absent_.at(name);
    if (!download_) throw Error("{} lacks the shard {}, which holds {}", folder_, shard, name);
    download_(fs::path(folder_) / shard);
    add_shard(shard, read_safetensors_header(fs::path(folder_) / shard));
    std::erase_if(shard_of_absent_, [&](const auto& absent) { return absent.second == shard; });
    return look_up(name);
  }

  const TensorEntry& find(const std::string& name) const override {
    const TensorEntry* entry = look_up(name);
    if (entry == nullptr) throw Error("the checkpoint in {} has no tensor {}", folder_, name);
    return *entry;
  }

  /// The tensor of that name, or the codes that stand for it.
  const TensorEntry& find_weight(const std::string& name) const {
    const TensorEntry* found = nullptr;
    for (const std::string& stored : names_of_codes(name)) {
      const TensorEntry* entry = look_up(stored);
      if (entry == nullptr) continue;
      if (found != nullptr) throw entry->error(fmt::format("is the same weight as {}", found->name));
      found = entry;
    }
    return found != nullptr ? *found : find(name);
  }

  WeightParts parts_of(const TensorEntry& codes) const {
    return {codes, std::bind_front(&SafetensorsCheckpoint::look_up, this)};
  }

  std::string folder_;
  QuantizationConfig quantization_;
  Download download_;
  mutable std::map<std::string, std::string> shard_of_absent_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_safetensors(const fs::path& folder, const Config& config,
                                             ShardFiles shards) {
  return std::make_unique<SafetensorsCheckpoint>(folder, config, shards);
}

std::unique_ptr<Checkpoint> open_safetensors(const fs::path& folder, const Config& config,
                                             std::function<void(const fs::path&)> download) {
  return std::make_unique<SafetensorsCheckpoint>(folder, config, ShardFiles::present, nullptr,
                                                 std::move(download));
}

std::unique_ptr<Checkpoint> open_supplied(const fs::path& model, const Config& config,
                                          std::shared_ptr<TensorSupply> supply) {
  if (gguf::is_gguf(model)) return open_gguf_headers(gguf::FileSet(model), config, std::move(supply));
  return std::make_unique<SafetensorsCheckpoint>(model, config, ShardFiles::all, supply);
}

ShardStamps stamp_shards(const fs::path& folder) {
  ShardStamps stamps;
  for (const auto& [name, tensors] : weight_files(folder)) {
    if (is_listed(folder / name)) stamps[name] = InputFile(folder / name).stamp();
  }
  return stamps;
}

}  // namespace cleave::checkpoint
