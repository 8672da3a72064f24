#include "exchange/placement.hpp"

#include <cstdint>
#include <numeric>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/timing.hpp"

namespace cleave {
namespace {

/// A run of experts for each rank. `owed` is the parameters by which each is short of its share, and carries
/// one layer's rounding into the next.
std::vector<int> deal_by_share(const ExpertLayer& layer, const Shares& shares, std::vector<double>& owed) {
  const double size = std::max(layer.expert_parameters, 1.0);
  const double all_shares = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (std::size_t rank = 0; rank < shares.size(); ++rank)
    owed[rank] += shares[rank] / all_shares * layer.experts * size;
  std::vector<int> holders(layer.experts);
  for (int& holder : holders) {
    holder = static_cast<int>(std::ranges::max_element(owed) - owed.begin());
    owed[holder] -= size;
  }
  std::ranges::sort(holders);
  return holders;
}

}  // namespace

Placement::Placement(const std::vector<ExpertLayer>& layers, int ffn_ranks, bool shared_on_ffn,
                     const Shares& shares)
    : ffn_ranks_(ffn_ranks) {
  expect(shares.empty() || std::ssize(shares) == ffn_ranks, "a share for each FFN rank");
  std::vector<double> owed(shares.size());
  for (int index = 0; const ExpertLayer& layer : layers) {
    const bool is_remote = ffn_ranks > 0 && !layer.stays_on_attention;
    std::vector<int>& holders = holders_.emplace_back();
    // Equal runs of experts, turned by one rank at each layer so that uneven shares even out.
    const auto deal = [&](int count, bool to_ffn) {
      for (std::int64_t expert = 0; expert < count; ++expert) {
        holders.push_back(to_ffn ? static_cast<int>((expert * ffn_ranks / count + index) % ffn_ranks)
                                 : attention_holder());
      }
    };
    if (is_remote && !shares.empty()) {
      holders = deal_by_share(layer, shares, owed);
    } else {
      deal(layer.experts, is_remote);
    }
    if (layer.has_shared_expert())
      deal(is_remote && shared_on_ffn ? ffn_ranks : 1, is_remote && shared_on_ffn);
    shared_experts_.push_back(layer.experts);
    ++index;
  }
}

void Placement::spread_shared_expert(int layer, std::span<int> experts, int per_token) const {
  const std::int64_t copies = std::ssize(holders_[layer]) - shared_experts_[layer];
  const std::int64_t tokens = std::ssize(experts) / per_token;
  for (std::int64_t token = 0; copies > 1 && token < tokens; ++token) {
    experts[(token + 1) * per_token - 1] += static_cast<int>(token * copies / tokens);
  }
}

bool Placement::holds(int holder, int layer, int expert) const {
  return layer >= 0 && layer < layers() && expert >= 0 && expert < std::ssize(holders_[layer]) &&
         holders_[layer][expert] == holder;
}

std::vector<std::int64_t> Placement::bytes_by_holder(const ExpertBytes& bytes) const {
  constexpr std::int64_t kMost = std::int64_t{1} << 53;  // an absurd config must not overflow
  std::vector<std::int64_t> held(ffn_ranks_ + 1);
  for (int layer = 0; layer < layers(); ++layer) {
    for (int expert = 0; const int holder : holders_[layer])
      held[holder] = std::min(held[holder] + bytes[layer][original(layer, expert++)], kMost);
  }
  return held;
}

HeldExperts::HeldExperts(const Placement& placement, int holder,
                         const std::function<Expert(int, int)>& load) {
  constexpr std::chrono::seconds kBetweenReports{30};
  Clock::time_point reported = Clock::now();
  for (int layer = 0; layer < placement.layers(); ++layer) {
    if (Clock::now() - reported > kBetweenReports) {
      log::info("loaded the experts of {} of {} layers", layer, placement.layers());
      reported = Clock::now();
    }
    std::vector<Expert>& experts = layers_.emplace_back(placement.holders(layer).size());
    for (int expert = 0; expert < std::ssize(experts); ++expert) {
      if (placement.holds(holder, layer, expert))
        experts[expert] = load(layer, placement.original(layer, expert));
    }
  }
}

}  // namespace cleave
