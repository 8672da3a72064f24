#include "scheduler/turn_size.hpp"

#include <algorithm>

namespace cleave::scheduler {

TurnSize::TurnSize(std::span<const placement::ExpertLayer> layers, double attention_parameters,
                   std::span<const layers::KeyScan> scans, int shards, int block_rows)
    : scans_(scans.begin(), scans.end()),
      layers_(static_cast<double>(layers.size())),
      parameters_(attention_parameters / shards),
      block_rows_(block_rows) {
  for (const placement::ExpertLayer& layer : layers) {
    const double parameters =
        attention_parameters + layer.routes_per_token * layer.expert_parameters + layer.shared_parameters;
    decode_cost_ += placement::expert_cost(parameters / shards, 1);
  }
}

// A brief turn costs a prefill a few percent. Without streams only a newcomer can be kept waiting, and just
// once, so the turn is long enough to cost next to nothing.
double TurnSize::cost(bool is_brief) const { return (is_brief ? 2 : 6) * decode_cost_; }

int TurnSize::rows(int end_position, bool is_brief) const {
  constexpr int kMaxTurnsPerBlock = 16;  // fewer rows would not repay reading the weights and the keys
  double row_cost = parameters_;
  for (const layers::KeyScan& scan : scans_)
    row_cost += 1.0 * scan.rows_before(end_position) * scan.multiply_adds / layers_;
  const double rows = cost(is_brief) / row_cost;
  const int granule = block_rows_ / kMaxTurnsPerBlock;
  return granule * static_cast<int>(std::clamp<double>(rows / granule, 1, kMaxTurnsPerBlock));
}

}  // namespace cleave::scheduler
