#include "placement/moves.hpp"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

namespace cleave::placement {
namespace {

/// A placement that is being changed, with a single number for each shared expert.
class Draft {
 public:
  Draft(const Placement& placement, const ExpertBytes& bytes, std::span<const Party> parties)
      : table_(placement.table()), bytes_(&bytes), parties_(parties.begin(), parties.end()) {
    parties_.emplace_back();  // the attention rank neither gives nor takes
    for (int layer = 0; layer < placement.layers(); ++layer)
      table_.layers[layer].holders.resize(placement.originals(layer));
  }

  /// False if an expert finds no taker, and the draft is then of no use.
  bool hand_over(int giver) {
    std::vector<Load> loads(parties_.size());
    for (int layer = 0; layer < std::ssize(table_.layers); ++layer) {
      count(layer, loads);
      for (int expert = 0; expert < std::ssize(table_.layers[layer].holders); ++expert) {
        if (!holds(giver, layer, expert)) continue;
        // A shared expert is on many ranks only to spread its work.
        if (expert == table_.layers[layer].routed_experts && holders(layer, expert).size() > 1) {
          std::erase(holders(layer, expert), giver);
        } else if (const std::optional<int> taker = choose_taker({layer, expert, giver}, loads)) {
          give({layer, expert, giver}, *taker, loads);
        } else {
          return false;
        }
      }
    }
    return true;
  }

  void take_share(int taker) {
    // A rank that is short of room spreads it over the layers, so that it has work in each.
    double all_bytes = 0;
    for (int layer = 0; layer < std::ssize(table_.layers); ++layer) all_bytes += movable_bytes(layer);
    const auto room = static_cast<double>(parties_[taker].room_bytes);
    double later_bytes = all_bytes;
    std::vector<Load> loads(parties_.size());
    for (int layer = 0; layer < std::ssize(table_.layers); ++layer) {
      later_bytes -= movable_bytes(layer);
      const auto kept_bytes = static_cast<std::int64_t>(room * later_bytes / std::max(all_bytes, 1.0));
      count(layer, loads);
      while (const std::optional<Copy> copy = choose_copy(layer, taker, loads)) {
        if (size_of(*copy) > parties_[taker].room_bytes - kept_bytes) break;
        give(*copy, taker, loads);
      }
    }
    take_shared_experts(taker);
  }

  /// The successor of the placement that it was made from.
  Placement finish(const Placement& former) && {
    for (int layer = 0; layer < former.layers(); ++layer) {
      std::vector<std::vector<int>>& holders = table_.layers[layer].holders;
      while (std::ssize(holders) < former.experts(layer)) holders.push_back(holders.back());
    }
    ++table_.version;
    return Placement(std::move(table_));
  }

 private:
  /// One holder's copy of an expert.
  struct Copy {
    int layer;
    int expert;
    int holder;
  };

  /// The experts in this layer are balanced first, since a layer waits for its slowest rank.
  struct Load {
    int experts = 0;
    std::int64_t bytes = 0;  // in the layers so far

    auto operator<=>(const Load&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  std::vector<int>& holders(int layer, int expert) { return table_.layers[layer].holders[expert]; }
  const std::vector<int>& holders(int layer, int expert) const {
    return table_.layers[layer].holders[expert];
  }
  bool holds(int holder, int layer, int expert) const {
    return std::ranges::count(holders(layer, expert), holder) > 0;
  }
  std::int64_t size_of(const Copy& copy) const { return (*bytes_)[copy.layer][copy.expert]; }

  double movable_bytes(int layer) const {
    double bytes = 0;
    for (int expert = 0; expert < table_.layers[layer].routed_experts; ++expert) {
      if (!holds(table_.ffn_ranks, layer, expert)) bytes += static_cast<double>((*bytes_)[layer][expert]);
    }
    return bytes;
  }

  void count(int layer, std::vector<Load>& loads) const {
    for (Load& load : loads) load.experts = 0;
    for (int expert = 0; expert < table_.layers[layer].routed_experts; ++expert) {
      for (const int holder : holders(layer, expert)) {
        ++loads[holder].experts;
        loads[holder].bytes += (*bytes_)[layer][expert];
      }
    }
  }

  bool can_take(int taker, const Copy& copy) const {
    const Party& party = parties_[taker];
    return party.may_take && party.kernels == parties_[copy.holder].kernels &&
           party.room_bytes >= size_of(copy) && !holds(taker, copy.layer, copy.expert);
  }

  /// Whether another copy of the expert stays on the taker's machine.
  bool has_twin(int taker, const Copy& copy) const {
    return std::ranges::any_of(holders(copy.layer, copy.expert), [&](int other) {
      return other != copy.holder && parties_[other].machine == parties_[taker].machine;
    });
  }

  std::optional<int> choose_taker(const Copy& copy, const std::vector<Load>& loads) const {
    const auto cost = [&](int taker) { return std::pair(has_twin(taker, copy), loads[taker]); };
    std::optional<int> best;
    for (int taker = 0; taker < table_.ffn_ranks; ++taker) {
      if (can_take(taker, copy) && (!best || cost(taker) < cost(*best))) best = taker;
    }
    return best;
  }

  /// Of the most loaded giver, if that then still has as much as the taker had.
  std::optional<Copy> choose_copy(int layer, int taker, const std::vector<Load>& loads) const {
    std::optional<Copy> best;
    for (int expert = table_.layers[layer].routed_experts - 1; expert >= 0; --expert) {
      for (const int giver : holders(layer, expert)) {
        if (!parties_[giver].may_give || (best && loads[giver] <= loads[best->holder])) continue;
        const Copy copy{layer, expert, giver};
        const bool keeps_apart = parties_[giver].machine == parties_[taker].machine || !has_twin(taker, copy);
        const Load left{loads[giver].experts - 1, loads[giver].bytes - size_of(copy)};
        if (left > loads[taker] && keeps_apart && can_take(taker, copy)) best = copy;
      }
    }
    return best;
  }

  void give(const Copy& copy, int taker, std::vector<Load>& loads) {
    std::ranges::replace(holders(copy.layer, copy.expert), copy.holder, taker);
    parties_[taker].room_bytes -= size_of(copy);
    loads[taker] = {loads[taker].experts + 1, loads[taker].bytes + size_of(copy)};
    loads[copy.holder] = {loads[copy.holder].experts - 1, loads[copy.holder].bytes - size_of(copy)};
  }

  void take_shared_experts(int taker) {
    for (int layer = 0; layer < std::ssize(table_.layers); ++layer) {
      const int shared = table_.layers[layer].routed_experts;
      if (shared == std::ssize(table_.layers[layer].holders)) continue;
      const Copy copy{layer, shared, holders(layer, shared).front()};
      if (copy.holder == table_.ffn_ranks || !can_take(taker, copy)) continue;
      holders(layer, shared).push_back(taker);
      parties_[taker].room_bytes -= size_of(copy);
    }
  }

  Placement::Table table_;
  const ExpertBytes* bytes_;
  std::vector<Party> parties_;  // by holder
};

}  // namespace

Placement move_experts(const Placement& placement, const ExpertBytes& bytes, std::span<const Party> parties) {
  Draft draft(placement, bytes, parties);
  for (int partition = 0; partition < placement.ffn_ranks(); ++partition) {
    if (!parties[partition].leaves) continue;
    if (Draft attempt = draft; attempt.hand_over(partition)) draft = std::move(attempt);
  }
  for (int partition = 0; partition < placement.ffn_ranks(); ++partition) {
    if (parties[partition].is_new) draft.take_share(partition);
  }
  return std::move(draft).finish(placement);
}

Placement with_new_partition(const Placement& placement) {
  Placement::Table table = placement.table();
  ++table.ffn_ranks;
  for (Placement::Layer& layer : table.layers) {
    for (std::vector<int>& holders : layer.holders)
      std::ranges::replace(holders, placement.attention_holder(), table.ffn_ranks);
  }
  return Placement(std::move(table));
}

Placement union_of(const Placement& first, const Placement& second, int version) {
  Placement::Table table = first.table();
  table.version = version;
  for (int layer = 0; layer < second.layers(); ++layer) {
    for (int expert = 0; expert < second.experts(layer); ++expert) {
      for (const int holder : second.holders(layer, expert)) {
        if (!first.holds(holder, layer, expert)) table.layers[layer].holders[expert].push_back(holder);
      }
    }
  }
  return Placement(std::move(table));
}

}  // namespace cleave::placement
