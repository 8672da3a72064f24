#pragma once

#include <span>
#include <vector>

#include "layers/weight_loader.hpp"

namespace cleave::layers {

/// One layer's hashed n-grams. Each order from 2 up has several heads, and each head a prime number of rows.
struct NgramSpec {
  int max_order = 0;
  int cols = 0;                         // of all heads together
  std::vector<std::int64_t> head_rows;  // by order, and then head
  std::int64_t padded_rows = 0;         // of all heads together
  int table_shards = 0;
  TokenId end_token = 0;  // n-grams do not reach back past it, and it fills them up
  int convolution_width = 0;

  int heads() const { return static_cast<int>(head_rows.size()); }
};

/// The embeddings of hashed n-grams. The table is far too large to load and a token needs a few rows, so they
/// are read from the checkpoint as they are wanted, and the page cache keeps the common ones.
class NgramTable {
 public:
  NgramTable(const NgramSpec& spec, const WeightLoader& loader, const std::string& name);

  /// Appends each head's row for the last of `tokens`.
  void hash(std::span<const TokenId> tokens, std::vector<std::int64_t>& rows) const;
  /// Makes `out` those rows, one after another.
  void read(Device& device, std::span<const std::int64_t> rows, std::vector<float>& out) const;

 private:
  void open_shards(const WeightLoader& loader, const std::string& name);

  NgramSpec spec_;
  std::vector<std::int64_t> multipliers_, first_rows_;
  std::int64_t shard_rows_ = 0;
  std::vector<checkpoint::DiskTable> shards_;
  float scale_ = 1;
};

}  // namespace cleave::layers
