#include "layers/ngram_table.hpp"

#include <algorithm>
#include <numeric>

namespace cleave::layers {

// The hash's constants are the checkpoint's, as in transformers. Dummy weights have none.
NgramTable::NgramTable(const NgramSpec& spec, const WeightLoader& loader, const std::string& name)
    : spec_(spec), multipliers_(spec.max_order), first_rows_(spec.heads()) {
  const auto replace = [&](const char* tensor, std::vector<std::int64_t>& values) {
    values = loader.checkpoint.integers(loader.spell(name + tensor), static_cast<int>(values.size()))
                 .value_or(values);
  };
  for (std::uint64_t index = 0; std::int64_t& multiplier : multipliers_)
    multiplier = static_cast<std::int64_t>(random_bits(1, index++));
  std::exclusive_scan(spec.head_rows.begin(), spec.head_rows.end(), first_rows_.begin(), std::int64_t{0});
  replace("layer_multipliers", multipliers_);
  replace("ngram_heads_vocab_sizes", spec_.head_rows);
  replace("ngram_heads_offsets", first_rows_);
  for (int head = 0; head < spec.heads(); ++head) {
    const std::int64_t rows = spec_.head_rows[head];
    if (rows < 1 || first_rows_[head] < 0 || first_rows_[head] > spec.padded_rows - rows) {
      throw Error("{} give head {} the {} rows from {} on, but the table has {}",
                  loader.spell(name + "ngram_heads_vocab_sizes and ngram_heads_offsets"), head, rows,
                  first_rows_[head], spec.padded_rows);
    }
  }
  open_shards(loader, name + "ngram_embedding.");
}

void NgramTable::open_shards(const WeightLoader& loader, const std::string& name) {
  const bool is_whole = !loader.contains(name + "shard_0.weight") && loader.contains(name + "weight");
  shard_rows_ = ceil_div<std::int64_t>(spec_.padded_rows, is_whole ? 1 : spec_.table_shards);
  for (std::int64_t first = 0; first < spec_.padded_rows; first += shard_rows_) {
    const std::string shard =
        is_whole ? name + "weight" : fmt::format("{}shard_{}.weight", name, shards_.size());
    shards_.push_back(loader.checkpoint.disk_table(
        loader.spell(shard), std::min(shard_rows_, spec_.padded_rows - first), spec_.cols / spec_.heads()));
  }
  if (std::ranges::any_of(shards_, &checkpoint::DiskTable::needs_scale) ||
      loader.contains(name + "weight_scale"))
    scale_ = loader.tensor(name + "weight_scale", {1}).read_all().front();
}

void NgramTable::hash(std::span<const TokenId> tokens, std::vector<std::int64_t>& rows) const {
  const auto term = [&](TokenId token, int distance) {
    return static_cast<std::uint64_t>(token) * static_cast<std::uint64_t>(multipliers_[distance]);
  };
  std::uint64_t mixed = term(tokens.back(), 0);
  bool has_ended = false;
  for (int distance = 1, head = 0; distance < spec_.max_order; ++distance) {
    has_ended = has_ended || distance >= std::ssize(tokens) || tokens.rbegin()[distance] == spec_.end_token;
    mixed ^= term(has_ended ? spec_.end_token : tokens.rbegin()[distance], distance);
    for (; head < distance * spec_.heads() / (spec_.max_order - 1); ++head) {
      const std::int64_t remainder = static_cast<std::int64_t>(mixed) % spec_.head_rows[head];
      rows.push_back(first_rows_[head] + (remainder < 0 ? remainder + spec_.head_rows[head] : remainder));
    }
  }
}

void NgramTable::read(Device& device, std::span<const std::int64_t> rows, std::vector<float>& out) const {
  constexpr std::size_t kRowsOfTask = 256;  // which the disk then has in its queue together
  const std::size_t cols = spec_.cols / spec_.heads();
  out.resize(rows.size() * cols);
  device.for_each("n-gram table", static_cast<int>(ceil_div(rows.size(), kRowsOfTask)), [&](int task) {
    const std::size_t first = task * kRowsOfTask;
    const std::span own = rows.subspan(first, std::min(kRowsOfTask, rows.size() - first));
    const std::span values = std::span(out).subspan(first * cols, own.size() * cols);
    for (const std::int64_t row : own) shards_[row / shard_rows_].prefetch(row % shard_rows_);
    for (std::size_t index = 0; const std::int64_t row : own)
      shards_[row / shard_rows_].read(row % shard_rows_, values.subspan(cols * index++, cols));
    for (float& value : values) value *= scale_;
  });
}

}  // namespace cleave::layers
