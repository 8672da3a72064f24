#include "layers/weight_loader.hpp"

namespace cleave::layers {

StoredMatrix WeightLoader::matrix(const std::string& name, int outputs, int inputs) const {
  return checkpoint.weight(spell(name), outputs, inputs);
}

std::vector<float> WeightLoader::bias(const std::string& name, int outputs, bool present) const {
  return present ? tensor(name + ".bias", {outputs}).read_all() : std::vector<float>{};
}

WeightPtr WeightLoader::pack(const StoredMatrix& matrix, WeightUse use, std::span<const float> bias) const {
  return memory.pack(matrix, bias, format_for(matrix, use));
}

WeightPtr WeightLoader::linear(const std::string& name, int outputs, int inputs, bool has_bias) const {
  const StoredMatrix weights = matrix(name, outputs, inputs);
  return pack(weights, WeightUse::dense, bias(name, outputs, has_bias));
}

WeightPtr WeightLoader::linear(Run own, const std::string& name, int outputs, int inputs) const {
  return pack(matrix(name, outputs, inputs).slice_rows(own.first, own.count), WeightUse::dense);
}

Scratch WeightLoader::upload(std::span<const float> values, int rows) const {
  Scratch matrix;
  memory.upload(values, matrix.reshape(memory, rows, static_cast<int>(values.size() / rows)));
  return matrix;
}

Scratch WeightLoader::floats(const std::string& name, const checkpoint::Shape& shape) const {
  const StoredMatrix values = tensor(name, shape);
  return upload(values.read_all(), static_cast<int>(values.rows));
}

Scratch WeightLoader::norm_weight(const std::string& name, int size, float scale) const {
  std::vector<float> values = tensor(name + ".weight", {size}).read_all();
  for (float& value : values) value = (value + norm_offset) * scale;
  return upload(values);
}

}  // namespace cleave::layers
