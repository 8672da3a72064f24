#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/grammar/budget.hpp"
#include "text/grammar/char_set.hpp"
#include "text/grammar/count.hpp"

namespace cleave::grammar {

/// A DFA over code points, which starts in state 0. Patterns, formats, lengths and numeric bounds all compile
/// to DFAs, so that they can be intersected.
struct Dfa {
  struct Edge {
    char32_t low;
    char32_t high;
    int target;
    auto operator<=>(const Edge&) const = default;
  };
  struct State {
    bool accepts = false;
    std::vector<Edge> edges;  // sorted

    void add(Edge edge);
    auto operator<=>(const State&) const = default;
  };

  bool accepts(std::string_view text) const;

  std::vector<State> states;
};

/// Builds the DFA whose states are the keys reachable from `start`. `expand(key, go)` calls `go(low, high,
/// next_key)` for each edge in ascending order, and returns whether the key accepts.
template <typename Key, typename Expand>
Dfa explore(Key start, Budget& budget, const Expand& expand) {
  constexpr int kMaxStates = 100'000;
  std::map<Key, int> ids{{std::move(start), 0}};
  std::vector<const Key*> keys{&ids.begin()->first};
  Dfa dfa;
  while (dfa.states.size() < keys.size()) {
    if (keys.size() > kMaxStates) throw Error("it needs an automaton of more than {} states", kMaxStates);
    Dfa::State& state = dfa.states.emplace_back();
    state.accepts = expand(*keys[dfa.states.size() - 1], [&](char32_t low, char32_t high, const Key& next) {
      budget.spend(3);
      const auto [entry, is_new] = ids.try_emplace(next, static_cast<int>(keys.size()));
      if (is_new) keys.push_back(&entry->first);
      state.add({low, high, entry->second});
    });
  }
  return dfa;
}

/// Drops dead states, and merges states with equal edges in one pass. The result need not be minimal.
Dfa simplify(const Dfa& dfa, Budget& budget);
Dfa intersect(const Dfa& first, const Dfa& second, Budget& budget);
Dfa complement(const Dfa& dfa);
/// The texts of `dfa` that have an allowed length. A maximum that would take too many states is lowered.
Dfa with_length(const Dfa& dfa, Count length, Budget& budget);

Dfa any_text();
Dfa one_of(const std::vector<std::string>& words, Budget& budget);
/// Accepts a text if the first occurrence of `marker` in text + marker is the appended one.
Dfa text_before(std::string_view marker, Budget& budget);

}  // namespace cleave::grammar
