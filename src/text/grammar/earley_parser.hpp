#pragma once

#include <compare>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "text/grammar/budget.hpp"
#include "text/grammar/program.hpp"

namespace cleave::grammar {

using StateId = std::int32_t;

/// An Earley parser over bytes, without parse trees. Its item sets are interned into a lazily built DFA: a
/// known transition costs one lookup, and a new one polynomial work even in an ambiguous grammar.
class EarleyParser {
 public:
  static constexpr StateId kDead = 0;

  EarleyParser(const Program& program, Budget& budget);

  StateId start();
  StateId after_byte(StateId state, std::uint8_t byte) {
    const StateId known = transitions_[std::size_t{256} * state + byte];
    return known != kUnknown ? known : find_transition(state, byte);
  }
  StateId after_token(StateId state, TokenId special);
  std::vector<TokenId> special_tokens(StateId state) const;
  bool may_end(StateId state) const;

  std::int64_t memory_bytes() const;
  /// Frees every other state, and returns the new id of this one.
  StateId compact(StateId state);

 private:
  static constexpr StateId kUnknown = -1;

  /// An Earley item: a position in a rule, and the id of the item set to resume when the rule completes.
  struct Item {
    NodeId node;
    std::int32_t callers;
    auto operator<=>(const Item&) const = default;
  };
  using Items = std::vector<Item>;

  /// Gives each distinct item set an id, in order of first use. The empty set is 0.
  class Interner {
   public:
    Interner() { id_of({}); }
    std::int32_t id_of(Items items);
    const Items& operator[](std::int32_t id) const { return *sets_[id]; }
    std::int32_t size() const { return static_cast<std::int32_t>(sets_.size()); }
    std::int64_t memory_bytes() const { return memory_bytes_; }

   private:
    struct Hash {
      std::size_t operator()(const Items& items) const;
    };
    std::unordered_map<Items, std::int32_t, Hash> ids_;
    std::vector<const Items*> sets_;
    std::int64_t memory_bytes_ = 0;
  };

  StateId find_transition(StateId state, std::uint8_t byte);
  StateId after_scan(Items scanned);
  StateId closure(Items open);
  StateId add_state(Items items);

  const Program& program_;
  Budget& budget_;
  Interner states_;  // items that scan a byte or token, and the completed root rule
  Interner callers_;
  Interner kernels_;  // items just after a scan, before closure; many bytes share them
  std::vector<StateId> state_of_kernel_{kDead};
  std::vector<StateId> transitions_;
};

}  // namespace cleave::grammar
