#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "exchange/wire.hpp"
#include "tensor/routing.hpp"

// What the exchange must compute, one value at a time and with none of its code.
namespace cleave::reference {

using Bytes = std::vector<std::byte>;

enum class Routing {
  balanced,  // the experts in turn
  sparse,    // the first `per_token` experts in turn
  skewed,    // mostly the first few
  random,    // a token may name an expert twice
};

struct BatchShape {
  int tokens = 0;
  int cols = 0;
  int experts = 0;
  int per_token = 0;
  Routing routing = Routing::balanced;
};

/// One attention rank's rows at one layer.
struct Batch {
  /// Among the rows are some of zeros, and some that int8 must round from exactly half way.
  Batch(BatchShape batch_shape, int from = 0, int at_layer = 0, std::uint64_t seed = 0);

  std::span<const float> row(int token) const;
  std::span<const int> experts_of(int token) const;

  BatchShape shape;
  int sender;
  int layer;
  std::vector<float> values;
  Routes routes;
};

/// What a holder must get for some tokens.
struct Share {
  std::vector<int> experts;  // of each route
  std::vector<int> row_of_route;
  std::vector<Bytes> rows;
};

/// The tokens that have a route to `holder`.
std::vector<int> tokens_for(const Batch& batch, std::span<const int> holder_of_expert, int holder);
Share share_of(const Batch& batch, std::span<const int> tokens, std::span<const int> holder_of_expert,
               int holder, DType item_dtype);
std::vector<float> combined(const Batch& batch, exchange::wire::Format format);

/// Each row's bytes, less the padding before an int8 row's scale.
std::vector<Bytes> rows_of(Tensor rows);
/// Fills `results`, where expert e turns x into x * (1 + e / 32) + (e % 7 - 3) / 64.
void run_fake_experts(const Share& share, DType item_dtype, Tensor results);

/// A view for the CPU Device.
Tensor view_of(const std::vector<float>& values, int cols);
/// Counts by bits, so that 0 is not -0.
std::int64_t count_differences(std::span<const float> got, std::span<const float> wanted);

}  // namespace cleave::reference
