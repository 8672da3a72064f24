#include "checkpoint/gguf/gguf_checkpoint.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/format.h>

#include "checkpoint/file_checkpoint.hpp"
#include "checkpoint/gguf/block_decoders.hpp"
#include "checkpoint/gguf/tensor_index.hpp"

namespace cleave::checkpoint {
namespace {

/// The constants of the n-grams' hash, which the converter turns into keys.
constexpr auto kIntegerKeys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".layer_multipliers", "ple.layer_multipliers"},
    {".ngram_heads_vocab_sizes", "ple.head_vocab_sizes"},
    {".ngram_heads_offsets", "ple.head_offsets"},
});

/// A set has no folder of its own to name its parts within.
std::string shard_name(const std::filesystem::path& part) { return std::filesystem::absolute(part).string(); }

StoredMatrix stored_matrix(const gguf::TensorInfo& tensor, const TensorEntry& entry) {
  const std::int64_t rows = rows_in(tensor.shape);
  if (!entry.name.ends_with("tid2eid.weight") && (entry.dtype_name == "I32" || entry.dtype_name == "I64"))
    throw entry.error(
        fmt::format("has the type {}, which only a table of experts may have", entry.dtype_name));
  if (tensor.type->block_values == 1) return entry.matrix(rows, tensor.shape.back());
  return decode_matrix(tensor.type->id, rows, tensor.shape.back(),
                       std::bind_front(&TensorEntry::read_bytes, entry),
                       fmt::format("{} in {}", entry.name, entry.file->path().string()));
}

/// Turns a row into a column, or back.
StoredMatrix turn_vector(const StoredMatrix& vector) {
  return {vector.cols, vector.rows, is_quantized(vector.encoding) ? WeightEncoding::float32 : vector.encoding,
          vector.read};
}

class GgufCheckpoint final : public FileCheckpoint {
 public:
  GgufCheckpoint(gguf::FileSet files, const Config& config, std::shared_ptr<TensorSupply> supply)
      : FileCheckpoint(std::move(supply)), files_(std::move(files)), index_(files_), sizes_(Config(config)) {
    std::map<const InputFile*, TensorEntries> parts;
    for (const auto& [name, tensor] : files_.tensors()) {
      TensorEntry& entry = parts[tensor.file.get()][name] = {
          tensor.file, name, std::string(tensor.type->name), tensor.shape, tensor.offset, tensor.bytes};
      entry.start_hashing();
    }
    for (auto& [file, entries] : parts) add_shard(shard_name(file->path()), std::move(entries));
  }

  bool contains(const std::string& name) const override {
    return index_.sources_of(name) != nullptr || tensors().contains(name);
  }

  StoredMatrix tensor(const std::string& name, const Shape& shape) const override {
    const std::vector<GgufSource>& sources = sources_of(name);
    const GgufSource& first = sources.front();
    StoredMatrix matrix = read_source(first, shape);
    for (const GgufSource& source : std::span(sources).subspan(1)) {
      const StoredMatrix below = read_source(source, shape);
      if (below.cols != matrix.cols) throw misshapen(source, shape);
      matrix = stack(matrix, below);
    }
    // Axes of one come and go in conversion, so only the rows and the columns are compared.
    const bool is_turned = first.tensor->shape.size() == 1 && rows_in(shape) == 1;
    if (matrix.rows != (is_turned ? shape.back() : rows_in(shape)) ||
        matrix.cols != (is_turned ? 1 : shape.back()))
      throw misshapen(first, shape);
    if (first.renaming->inverse != nullptr) matrix = first.renaming->inverse(matrix, sizes_);
    return is_turned ? turn_vector(matrix) : matrix;
  }

  /// The table may have rows of padding, whose number no key states.
  DiskTable disk_table(const std::string& name, std::int64_t rows, std::int64_t cols) const override {
    const GgufSource& source = sources_of(name).front();
    const gguf::TensorInfo& table = *source.tensor;
    if (rows_in(table.shape) < rows || table.shape.back() != cols) throw misshapen(source, {rows, cols});
    const TensorEntry entry = find(table.name).as_disk_table();
    return {[read = stored_matrix(table, entry).read, cols](std::int64_t row, std::span<float> out) {
              read(row * cols, out);
            },
            std::bind_front(&TensorEntry::prefetch_row, entry)};
  }

  std::optional<std::vector<std::int64_t>> integers(const std::string& name, int count) const override {
    const auto* row =
        std::ranges::find_if(kIntegerKeys, [&](const auto& names) { return name.ends_with(names.first); });
    expect(row != kIntegerKeys.end(), "a key for every list of integers");
    const std::string key = fmt::format("{}{}", index_.outline().prefix, row->second);
    std::vector<std::int64_t> values = files_.metadata().get_array<std::int64_t>(key);
    if (std::ssize(values) != count)
      throw files_.metadata().error(key, fmt::format("must have {} values", count));
    return values;
  }

  std::string name_in_model(const std::string& stored) const override { return index_.name_in_model(stored); }

 private:
  const TensorEntry& find(const std::string& name) const override {
    if (const auto entry = tensors().find(name); entry != tensors().end()) return entry->second;
    throw Error("{} has no tensor {}", files_.metadata().file_name(), name);
  }

  const std::vector<GgufSource>& sources_of(const std::string& name) const {
    if (const std::vector<GgufSource>* sources = index_.sources_of(name)) return *sources;
    throw Error("{} has no tensor {}", files_.metadata().file_name(), index_.name_in_gguf(name));
  }

  /// A vector becomes a column, so that a bias is cut and reordered like the rows of its matrix.
  StoredMatrix read_source(const GgufSource& source, const Shape& shape) const {
    StoredMatrix whole = stored_matrix(*source.tensor, find(source.tensor->name));
    if (source.tensor->shape.size() == 1) whole = turn_vector(whole);
    if (source.fusion == nullptr) return whole;

    const GgufFusion& fusion = *source.fusion;
    const std::int64_t later = sizes_.*fusion.later_size;
    const std::int64_t rest =
        (fusion.by_columns ? whole.cols : whole.rows) - later * (fusion.parts.back().empty() ? 1 : 2);
    if (rest < 1) throw misshapen(source, shape);
    const std::int64_t first = source.part == 0 ? 0 : rest + (source.part - 1) * later;
    const std::int64_t count = source.part == 0 ? rest : later;
    return fusion.by_columns ? whole.slice_cols(first, count) : whole.slice_rows(first, count);
  }

  Error misshapen(const GgufSource& source, const Shape& implied) const {
    const std::string part =
        source.fusion != nullptr ? fmt::format(" for its part {}", source.fusion->parts.at(source.part)) : "";
    return find(source.tensor->name)
        .error(fmt::format("has the shape [{}], but the model's config implies [{}]{}",
                           fmt::join(source.tensor->shape, ", "), fmt::join(implied, ", "), part));
  }

  gguf::FileSet files_;
  GgufIndex index_;
  GgufSizes sizes_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_gguf_headers(gguf::FileSet files, const Config& config,
                                              std::shared_ptr<TensorSupply> supply) {
  return std::make_unique<GgufCheckpoint>(std::move(files), config, std::move(supply));
}

std::unique_ptr<Checkpoint> open_gguf(const std::filesystem::path& file, const Config& config) {
  gguf::FileSet files(file);
  files.check_complete();
  return open_gguf_headers(std::move(files), config);
}

ShardStamps stamp_gguf(const std::filesystem::path& file) {
  ShardStamps stamps;
  for (const std::string& part : gguf::part_names(file.string()))
    stamps[shard_name(part)] = InputFile(part).stamp();
  return stamps;
}

}  // namespace cleave::checkpoint
