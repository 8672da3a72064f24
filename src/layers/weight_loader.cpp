#include "layers/weight_loader.hpp"

namespace cleave {

StoredMatrix WeightLoader::matrix(const std::string& name, int outputs, int inputs) const {
  return checkpoint.weight(name, outputs, inputs);
}

std::vector<float> WeightLoader::bias(const std::string& name, int outputs, bool present) const {
  return present ? checkpoint.tensor(name + ".bias", {outputs}).read_all() : std::vector<float>{};
}

std::unique_ptr<const Weight> WeightLoader::pack(const StoredMatrix& matrix, WeightUse use,
                                                 std::span<const float> bias) const {
  return device.pack(matrix, bias, numerics.format_for(matrix, use));
}

Scratch WeightLoader::gain(const std::string& name, int size, float scale) const {
  std::vector<float> values = checkpoint.tensor(name + ".weight", {size}).read_all();
  for (float& value : values) value *= scale;
  Scratch row;
  device.upload(values, row.reshape(device, 1, size));
  return row;
}

}  // namespace cleave
