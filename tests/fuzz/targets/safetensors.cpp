// Opens a checkpoint, and reads each of its tensors whole and in slices.

#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include "checkpoint/safetensors_file.hpp"
#include "fuzz/target.hpp"

namespace cleave::fuzz {
namespace {

enum Part { header, values, config, index, overrides, description, length };

constexpr std::size_t kValueBytes = 16384;

/// Gives every tensor the room that its shape needs, or else a changed shape would always be refused.
std::string with_offsets(const std::string& text) {
  static const std::map<Json, int> widths = {{"F32", 4}, {"I32", 4}, {"BF16", 2}, {"F16", 2}, {"I64", 8}};
  Json entries = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!entries.is_object()) return text;
  std::uint64_t end = 0;
  for (Json& entry : entries) {
    if (!entry.contains("dtype") || !entry.contains("shape")) continue;
    std::uint64_t bytes = widths.contains(entry["dtype"]) ? widths.at(entry["dtype"]) : 1;
    for (const Json& extent : entry["shape"])
      bytes *= extent.is_number_unsigned() ? extent.get<std::uint64_t>() : 1;
    entry["data_offsets"] = {end, end + bytes};
    end += bytes;
  }
  return entries.dump();
}

void mutate_header(std::string& part, std::string_view donor, Mutator& mutator) {
  mutate_json(part, donor, mutator);
  if (!mutator.one_in(4)) part = with_offsets(part);
}

/// Where the header's last tensor ends, as a file of any other length is refused.
std::size_t data_bytes(const std::string& text) {
  const Json::json_pointer range_end("/data_offsets/1");
  std::size_t end = 0;
  for (const Json& entry : Json::parse(text, nullptr, /*allow_exceptions=*/false)) {
    if (entry.contains(range_end) && entry[range_end].is_number_unsigned())
      end = std::max(end, entry[range_end].get<std::size_t>());
  }
  return end;
}

std::string file_of(const Parts& parts) {
  const std::uint64_t size = parts[header].size();
  std::string file(reinterpret_cast<const char*>(&size), sizeof size);
  parts[length].copy(file.data(), sizeof size);
  std::string data = parts[values];
  while (!data.empty() && data.size() < kValueBytes) data += data;
  return file + parts[header] + data.substr(0, data_bytes(parts[header]));
}

void check_slice(const StoredMatrix& matrix, const std::vector<float>& whole, const Region& region) {
  const StoredMatrix slice =
      matrix.slice_rows(region.first_row, region.rows).slice_cols(region.first_col, region.cols);
  const std::vector<float> part = slice.read_all();
  for (std::int64_t row = 0; row < region.rows; ++row) {
    const float* expected = &whole[(region.first_row + row) * matrix.cols + region.first_col];
    expect(std::ranges::equal(std::as_bytes(std::span(part).subspan(row * region.cols, region.cols)),
                              std::as_bytes(std::span(expected, region.cols))),
           "a slice to hold the bits of the whole");
  }
}

void read_tensor(const checkpoint::Checkpoint& checkpoint, const std::string& name,
                 const checkpoint::Shape& shape) {
  const StoredMatrix matrix = checkpoint.tensor(name, shape);
  const std::vector<float> whole = matrix.read_all();
  const std::int64_t rows = std::min<std::int64_t>(matrix.rows, 3);
  for (const std::int64_t first_col : {matrix.cols / 2, (matrix.cols - 1) / 32 * 32}) {
    check_slice(matrix, whole, {matrix.rows - rows, rows, first_col, matrix.cols - first_col});
  }
}

void run(const Parts& parts) {
  const char* name = parts[index].empty() ? "model.safetensors" : "1.safetensors";
  place_file("model.safetensors", "");
  place_file(name, file_of(parts));
  place_file("model.safetensors.index.json", parts[index]);
  place_file("config.json", parts[config].empty() ? "{}" : parts[config]);
  place_file("quant_model_description.json", parts[description]);

  const auto checkpoint = checkpoint::open_safetensors(
      folder(), checkpoint::Config::read(folder(), parts[overrides]), checkpoint::ShardFiles::present);
  succeeds([&] { checkpoint->digest("absent"); });
  for (const std::string& tensor : checkpoint->stored_names()) checkpoint->digest(tensor);
  for (const auto& named : checkpoint::read_safetensors_header(folder() / name)) {
    // A model asks only for sizes that a config can give.
    checkpoint::Shape shape = named.second.shape;
    if (shape.empty() || std::ranges::min(shape) < 1 || std::ranges::max(shape) > 1 << 23) continue;
    if (succeeds([&] { read_tensor(*checkpoint, named.first, shape); })) continue;
    shape.back() *= 2;  // Two codes of 4 bits share a byte.
    succeeds([&] { read_tensor(*checkpoint, named.first, shape); });
  }
}

std::vector<Parts> seeds() {
  const std::string floats = with_offsets(R"({"__metadata__": {"format": "pt"},
      "a.weight": {"dtype": "F32", "shape": [2, 3]}, "b": {"dtype": "BF16", "shape": [5]},
      "c": {"dtype": "F16", "shape": [2, 1, 3]}, "d": {"dtype": "I64", "shape": [2, 2]},
      "e": {"dtype": "I32", "shape": [1]}})");
  const std::string float8 = with_offsets(R"({"a.weight": {"dtype": "F8_E4M3", "shape": [3, 130]},
      "a.weight_scale_inv": {"dtype": "F32", "shape": [1, 2]}})");
  const std::string stacked = with_offsets(R"({"a": {"dtype": "F8_E4M3", "shape": [4, 3, 7]},
      "a_scale": {"dtype": "BF16", "shape": [4, 2, 2]}})");
  const std::string mxfp4 = with_offsets(R"({"a.weight": {"dtype": "I8", "shape": [3, 32]},
      "a.scale": {"dtype": "F8_E8M0", "shape": [3, 2]}, "b": {"dtype": "U8", "shape": [2, 3, 5]},
      "b_scale": {"dtype": "U8", "shape": [2, 3, 1]}})");
  const std::string int8 = with_offsets(R"({"a.weight": {"dtype": "I8", "shape": [3, 5]},
      "a.weight_scale": {"dtype": "F16", "shape": [3, 1]}, "a.weight_offset": {"dtype": "I8", "shape": [3, 1]}})");
  const std::string fp8 = R"({"expert_dtype": "fp4", "quantization_config": {"quant_method": "fp8",
      "fmt": "e4m3", "activation_scheme": "dynamic", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}})";
  const std::string compressed = R"({"quantization_config": {"quant_method": "compressed-tensors",
      "format": "int-quantized", "transform_config": {}, "sparsity_config": {"format": "dense"},
      "config_groups": {"0": {"input_activations": {"dynamic": true},
                              "weights": {"type": "int", "num_bits": 8, "symmetric": true, "strategy": "channel"}}}}})";
  const std::string zeros(4, '\0');
  return {
      {floats, "0123456"},
      {floats, "0123456", "", R"({"weight_map": {"b": "1.safetensors", "absent": "2.safetensors"}})"},
      {float8, "0123456", fp8},
      {stacked, "0123456", fp8, "", R"({"quantization_config": {"weight_block_size": [2, 4]}})"},
      {mxfp4, "xyz{|}~", fp8},
      {int8, zeros, compressed},
      {int8, zeros, "", "", "", R"({"version": "1", "a.weight": "W8A8_DYNAMIC", "b.weight": "FLOAT"})"},
  };
}

}  // namespace

const Target& target() {
  static const Target safetensors{
      run,
      {mutate_header, mutate_bytes, mutate_json, mutate_json, mutate_json, mutate_json, mutate_bytes},
      seeds(),
      split("F32 BF16 F16 I64 I32 I8 U8 F8_E4M3 F8_E8M0 BOOL .weight _scale _scale_inv _zero_point _offset "
            "a.weight_zero_point ./1.safetensors .. / kv_cache_scheme output_activations \x7F \xFF \x80\x7F",
            " ")};
  return safetensors;
}

}  // namespace cleave::fuzz
