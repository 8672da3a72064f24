#include "checkpoint/indexed_checkpoint.hpp"

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "checkpoint/weight_parts.hpp"

namespace cleave::checkpoint {
namespace {

class IndexedCheckpoint final : public Checkpoint {
 public:
  IndexedCheckpoint(const std::filesystem::path& index, const Config& config)
      : values_(make_dummy_checkpoint(config)) {
    Json document = read_json_object(index);
    for (const auto& [name, shard] : document["weight_map"].items()) names_.insert(name);
  }

  bool contains(const std::string& name) const override {
    return std::ranges::any_of(names_of_codes(name),
                               [&](const auto& stored) { return names_.contains(stored); });
  }

  StoredMatrix tensor(const std::string& name, const Shape& shape) const override {
    return values_->tensor(name, shape);
  }

  std::vector<std::string> stored_names() const override { return {names_.begin(), names_.end()}; }

  std::string name_in_model(const std::string& stored) const override { return name_of_weight(stored); }

  /// Every possible name, as an index does not say which tensors are quantised.
  std::vector<std::string> scales_of(const std::string& name) const override {
    return possible_names_of_parts(name);
  }

 private:
  std::unique_ptr<Checkpoint> values_;
  std::set<std::string> names_;
};

}  // namespace

std::unique_ptr<Checkpoint> make_indexed_checkpoint(const std::filesystem::path& index,
                                                    const Config& config) {
  return std::make_unique<IndexedCheckpoint>(index, config);
}

}  // namespace cleave::checkpoint
