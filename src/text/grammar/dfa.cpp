#include "text/grammar/dfa.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/utf8.hpp"

namespace cleave::grammar {
namespace {

std::vector<bool> find_live_states(const Dfa& dfa) {
  std::vector<std::vector<int>> sources(dfa.states.size());
  std::vector<int> found;
  for (int id = 0; id < std::ssize(dfa.states); ++id) {
    for (const Dfa::Edge& edge : dfa.states[id].edges) sources[edge.target].push_back(id);
    if (dfa.states[id].accepts) found.push_back(id);
  }
  std::vector<bool> is_live(dfa.states.size());
  while (!found.empty()) {
    const int id = found.back();
    found.pop_back();
    if (!is_live[id]) found.insert(found.end(), sources[id].begin(), sources[id].end());
    is_live[id] = true;
  }
  return is_live;
}

/// The maximum length that fits the state budget, or kUnbounded if `dfa` has no text beyond `length.max`.
std::int64_t affordable_maximum(const Dfa& dfa, Count length, Budget& budget) {
  constexpr std::int64_t kAffordableStates = 30'000;
  constexpr std::int64_t kSearchedStates = 200'000;
  std::vector<int> level{0};
  std::vector<std::int64_t> last_seen(dfa.states.size(), -1);
  std::int64_t affordable = length.min;
  for (std::int64_t depth = 0, states = 0; depth <= length.max && states < kSearchedStates; ++depth) {
    states += std::ssize(level);
    if (states <= kAffordableStates) affordable = std::max(affordable, depth);
    for (const int id : std::exchange(level, {})) {
      budget.spend(1 + std::ssize(dfa.states[id].edges) / 16);
      for (const Dfa::Edge& edge : dfa.states[id].edges) {
        if (std::exchange(last_seen[edge.target], depth) != depth) level.push_back(edge.target);
      }
    }
    if (level.empty()) return Count::kUnbounded;
  }
  return affordable;
}

}  // namespace

void Dfa::State::add(Edge edge) {
  if (!edges.empty() && edges.back().target == edge.target && edges.back().high + 1 == edge.low) {
    edges.back().high = edge.high;
  } else {
    edges.push_back(edge);
  }
}

bool Dfa::accepts(std::string_view text) const {
  int id = 0;
  for (const char32_t character : code_points(text)) {
    const auto edge = std::ranges::lower_bound(states[id].edges, character, {}, &Edge::high);
    if (edge == states[id].edges.end() || edge->low > character) return false;
    id = edge->target;
  }
  return states[id].accepts;
}

Dfa simplify(const Dfa& dfa, Budget& budget) {
  const std::vector<bool> is_live = find_live_states(dfa);
  std::vector<int> representative(dfa.states.size());
  std::iota(representative.begin(), representative.end(), 0);
  // Last first, as most edges lead to later states.
  std::map<Dfa::State, int> classes;
  for (int id = static_cast<int>(dfa.states.size()) - 1; id >= 0; --id) {
    Dfa::State signature{dfa.states[id].accepts};
    for (const auto [low, high, target] : dfa.states[id].edges) {
      if (is_live[target]) signature.add({low, high, representative[target]});
    }
    representative[id] = classes.try_emplace(std::move(signature), id).first->second;
  }
  return explore(representative[0], budget, [&](int id, const auto& go) {
    for (const auto [low, high, target] : dfa.states[id].edges) {
      if (is_live[target]) go(low, high, representative[target]);
    }
    return dfa.states[id].accepts;
  });
}

Dfa intersect(const Dfa& first, const Dfa& second, Budget& budget) {
  const auto expand = [&](std::pair<int, int> ids, const auto& go) {
    const Dfa::State& left = first.states[ids.first];
    const Dfa::State& right = second.states[ids.second];
    budget.spend((std::ssize(left.edges) + std::ssize(right.edges)) / 16);
    for (auto a = left.edges.begin(), b = right.edges.begin();
         a != left.edges.end() && b != right.edges.end(); ++(a->high < b->high ? a : b)) {
      const char32_t low = std::max(a->low, b->low);
      const char32_t high = std::min(a->high, b->high);
      if (low <= high) go(low, high, {a->target, b->target});
    }
    return left.accepts && right.accepts;
  };
  return simplify(explore(std::pair{0, 0}, budget, expand), budget);
}

Dfa complement(const Dfa& dfa) {
  const int sink = static_cast<int>(dfa.states.size());
  Dfa opposite;
  for (const Dfa::State& state : dfa.states) {
    Dfa::State& flipped = opposite.states.emplace_back(Dfa::State{!state.accepts});
    char32_t next = 0;
    for (const Dfa::Edge& edge : state.edges) {
      if (edge.low > next) flipped.add({next, edge.low - 1, sink});
      flipped.add(edge);
      next = edge.high + 1;
    }
    if (next <= kLastCharacter) flipped.add({next, kLastCharacter, sink});
  }
  opposite.states.push_back({true, {{0, kLastCharacter, sink}}});
  return opposite;
}

Dfa with_length(const Dfa& dfa, Count length, Budget& budget) {
  if (length.min > length.max) return {{{}}};
  if (length.is_bounded()) length.max = affordable_maximum(dfa, length, budget);
  if (length == Count{}) return dfa;
  const auto expand = [&](std::pair<int, std::int64_t> key, const auto& go) {
    const auto [id, used] = key;
    const std::int64_t next = length.is_bounded() ? used + 1 : std::min(used + 1, length.min);
    for (const auto [low, high, target] : dfa.states[id].edges) {
      if (next <= length.max) go(low, high, {target, next});
    }
    return dfa.states[id].accepts && used >= length.min;
  };
  return simplify(explore(std::pair<int, std::int64_t>{}, budget, expand), budget);
}

Dfa any_text() { return {{{true, {{0, kLastCharacter, 0}}}}}; }

Dfa one_of(const std::vector<std::string>& words, Budget& budget) {
  std::set<std::u32string> sorted;
  for (const std::string& word : words) {
    budget.spend(4 + 2 * std::ssize(word));
    sorted.insert(code_points(word));
  }
  Dfa trie{{{}}};
  for (const std::u32string& word : sorted) {
    int id = 0;
    for (const char32_t character : word) {
      if (trie.states[id].edges.empty() || trie.states[id].edges.back().low != character) {
        trie.states[id].add({character, character, static_cast<int>(trie.states.size())});
        trie.states.emplace_back();
      }
      id = trie.states[id].edges.back().target;
    }
    trie.states[id].accepts = true;
  }
  return trie;
}

Dfa text_before(std::string_view marker, Budget& budget) {
  const std::u32string whole = code_points(marker);
  const std::set<char32_t> characters(whole.begin(), whole.end());
  // As in Knuth-Morris-Pratt, a state is the longest suffix of the text that is a prefix of the marker.
  return explore(std::u32string(), budget, [&](const std::u32string& begun, const auto& go) {
    char32_t next = 0;
    for (const char32_t character : characters) {
      if (character > next) go(next, character - 1, {});
      next = character + 1;
      std::u32string longer = begun + character;
      while (!whole.starts_with(longer)) longer.erase(0, 1);
      if (longer != whole) go(character, character, longer);
    }
    if (next <= kLastCharacter) go(next, kLastCharacter, {});
    return (begun + whole).find(whole) == begun.size();
  });
}

}  // namespace cleave::grammar
