#include "text/grammar/regex.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "text/grammar/regex_parser.hpp"

namespace cleave::grammar {
namespace {

using Kind = Regex::Kind;

/// A Thompson NFA that searches for a regex, and its subset construction. It points into the Regex.
class Nfa {
 public:
  Nfa(const Regex& regex, bool only_at_start, Budget& budget) : budget_(budget) {
    add({Kind::character, kMatched, 0, &anything_});
    add({Kind::choice, kAfterMatch, kAfterMatch});
    start_ = emit(regex, kMatched);
    if (only_at_start) return;
    const int skip = add({Kind::character, 0, 0, &anything_});
    start_ = add({Kind::choice, start_, skip});
    states_[skip].next = start_;
  }

  Dfa determinize() {
    visits_.resize(states_.size());
    const auto expand = [&](const Subset& subset, const auto& go) {
      std::set<char32_t> cuts{kLastCharacter + 1};
      for (const int id : subset.states) {
        budget_.spend(std::ssize(states_[id].characters->ranges()));
        for (const auto [low, high] : states_[id].characters->ranges()) cuts.insert({low, high + 1});
      }
      for (auto low = cuts.begin(), end = std::next(low); end != cuts.end(); low = end++) {
        budget_.spend(std::ssize(subset.states) / 4);
        std::vector<int> reached;
        for (const int id : subset.states) {
          if (states_[id].characters->has(*low)) reached.push_back(states_[id].next);
        }
        go(*low, *end - 1, epsilon_closure(reached, /*at_start=*/false));
      }
      return subset.accepts;
    };
    return simplify(explore(epsilon_closure({start_}, /*at_start=*/true), budget_, expand), budget_);
  }

 private:
  static constexpr int kAfterMatch = 0;  // reads what follows a match
  static constexpr int kMatched = 1;

  struct State {
    Kind kind;
    int next;
    int other;  // of a choice
    const CharSet* characters;
  };
  struct Subset {
    std::vector<int> states;  // the NFA states that consume a character
    bool accepts = false;
    auto operator<=>(const Subset&) const = default;
  };

  int add(State state) {
    budget_.spend(4);
    states_.push_back(state);
    return static_cast<int>(states_.size()) - 1;
  }

  int emit(const Regex& regex, int next) {
    budget_.spend(1);
    if (regex.kind == Kind::lookahead || regex.kind == Kind::negative_lookahead) {
      throw Error("it has a lookahead, which is supported only right after a leading `^`");
    }
    if (regex.kind == Kind::repeat) return emit_repeat(regex.children[0], regex.count, next);
    if (regex.kind == Kind::sequence) {
      for (const auto& child : std::views::reverse(regex.children)) next = emit(child, next);
      return next;
    }
    if (regex.kind != Kind::choice) return add({regex.kind, next, 0, &regex.characters});
    int first = emit(regex.children[0], next);
    for (std::size_t i = 1; i < regex.children.size(); ++i) {
      first = add({Kind::choice, emit(regex.children[i], next), first});
    }
    return first;
  }

  int emit_repeat(const Regex& item, Count count, int next) {
    int first = next;
    if (count.is_bounded()) {
      for (std::int64_t i = count.min; i < count.max; ++i)
        first = add({Kind::choice, next, emit(item, first)});
    } else {
      first = add({Kind::choice, next});
      const int body = emit(item, first);
      states_[first].other = body;
    }
    for (std::int64_t i = 0; i < count.min; ++i) first = emit(item, first);
    return first;
  }

  /// Follows every edge that consumes nothing. Past a `$`, only the end of the text can follow.
  Subset epsilon_closure(const std::vector<int>& reached, bool at_start) {
    ++round_;
    Subset subset;
    std::vector<std::pair<int, bool>> open;
    open.reserve(reached.size());
    for (const int id : reached) open.emplace_back(id, false);
    while (!open.empty()) {
      const auto [id, past_end] = open.back();
      open.pop_back();
      if (std::exchange(visits_[id][past_end], round_) == round_) continue;
      budget_.spend(1);
      if (id == kMatched && !past_end) return {{kAfterMatch}, true};
      subset.accepts |= id == kMatched;
      const State& state = states_[id];
      if (state.kind == Kind::character && !past_end) subset.states.push_back(id);
      if (state.kind == Kind::begin && at_start) open.emplace_back(state.next, past_end);
      if (state.kind == Kind::end) open.emplace_back(state.next, true);
      if (state.kind == Kind::choice)
        open.insert(open.end(), {{state.next, past_end}, {state.other, past_end}});
    }
    std::ranges::sort(subset.states);
    return subset;
  }

  Budget& budget_;
  const CharSet anything_ = CharSet::all();
  std::vector<State> states_;
  int start_ = 0;
  std::vector<std::array<int, 2>> visits_;
  int round_ = 0;
};

/// Removes the lookaheads after a leading `^`. They apply to the whole text, so they become separate DFAs.
std::vector<Regex> take_lookaheads(Regex& regex) {
  std::vector<Regex>& items = regex.children[0].children;
  if (regex.children.size() > 1 || items.empty() || items[0].kind != Kind::begin) return {};
  const auto end = std::find_if(items.begin() + 1, items.end(), [](const Regex& item) {
    return item.kind != Kind::lookahead && item.kind != Kind::negative_lookahead;
  });
  std::vector<Regex> lookaheads(std::make_move_iterator(items.begin() + 1), std::make_move_iterator(end));
  items.erase(items.begin() + 1, end);
  return lookaheads;
}

}  // namespace

Dfa compile_regex(std::string_view source, Budget& budget) {
  Regex regex = parse_regex(source, budget);
  const std::vector<Regex> lookaheads = take_lookaheads(regex);
  Dfa dfa = Nfa(regex, /*only_at_start=*/false, budget).determinize();
  for (const Regex& lookahead : lookaheads) {
    const Dfa seen = Nfa(lookahead.children[0], /*only_at_start=*/true, budget).determinize();
    dfa = intersect(dfa, lookahead.kind == Kind::lookahead ? seen : complement(seen), budget);
  }
  return dfa;
}

}  // namespace cleave::grammar
