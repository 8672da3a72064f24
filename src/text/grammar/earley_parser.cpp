#include "text/grammar/earley_parser.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include <boost/unordered/unordered_flat_set.hpp>

#include "base/arithmetic.hpp"

namespace cleave::grammar {
namespace {

constexpr std::int32_t kNoCallers = 0;
constexpr int kStateUnits = 16;  // for its row of transitions

}  // namespace

std::size_t EarleyParser::Interner::Hash::operator()(const Items& items) const {
  std::uint64_t hash = 0;
  for (const Item item : items) hash = random_bits(hash, std::bit_cast<std::uint64_t>(item));
  return hash;
}

std::int32_t EarleyParser::Interner::id_of(Items items) {
  constexpr int kEntryBytes = 96;
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
  const auto [entry, is_new] = ids_.try_emplace(std::move(items), size());
  if (is_new) {
    sets_.push_back(&entry->first);
    memory_bytes_ += static_cast<std::int64_t>(kEntryBytes + entry->first.capacity() * sizeof(Item));
  }
  return entry->second;
}

EarleyParser::EarleyParser(const Program& program, Budget& budget)
    : program_(program), budget_(budget), transitions_(256, kDead) {}

StateId EarleyParser::start() { return closure({{program_.root(), kNoCallers}}); }

StateId EarleyParser::find_transition(StateId state, std::uint8_t byte) {
  budget_.spend(1 + std::ssize(states_[state]) / 16);
  // Neighbouring bytes that the same items scan lead to the same state, so the whole range is cached.
  int low = 0;
  int high = 255;
  Items scanned;
  for (const Item item : states_[state]) {
    const Node& node = program_[item.node];
    if (node.kind != Node::Kind::byte) continue;
    if (node.high < byte) {
      low = std::max(low, node.high + 1);
    } else if (node.low > byte) {
      high = std::min(high, node.low - 1);
    } else {
      low = std::max<int>(low, node.low);
      high = std::min<int>(high, node.high);
      scanned.push_back({node.next, item.callers});
    }
  }
  const StateId next = scanned.empty() ? kDead : after_scan(std::move(scanned));
  std::fill_n(&transitions_[std::size_t{256} * state + low], high - low + 1, next);
  return next;
}

StateId EarleyParser::after_token(StateId state, TokenId special) {
  Items scanned;
  for (const Item item : states_[state]) {
    const Node& node = program_[item.node];
    if (node.kind == Node::Kind::token && node.first == special) scanned.push_back({node.next, item.callers});
  }
  return after_scan(std::move(scanned));
}

StateId EarleyParser::after_scan(Items scanned) {
  budget_.spend(std::ssize(scanned) / 2);
  const std::int32_t kernel = kernels_.id_of(std::move(scanned));
  if (kernel == std::ssize(state_of_kernel_)) state_of_kernel_.push_back(closure(kernels_[kernel]));
  return state_of_kernel_[kernel];
}

std::vector<TokenId> EarleyParser::special_tokens(StateId state) const {
  std::vector<TokenId> tokens;
  for (const Item item : states_[state]) {
    if (program_[item.node].kind == Node::Kind::token) tokens.push_back(program_[item.node].first);
  }
  return tokens;
}

bool EarleyParser::may_end(StateId state) const {
  return std::ranges::binary_search(states_[state], Item{kDone, kNoCallers});
}

/// Earley's predict and complete steps, repeated until only items that scan are left.
StateId EarleyParser::closure(Items open) {
  Items scanning;
  boost::unordered_flat_set<std::uint64_t> seen(open.size());
  // Rules are predicted in topological order, so that each is predicted once, with all its callers known.
  std::map<int, std::pair<NodeId, Items>> calls;
  for (bool began_earlier = true;; began_earlier = false) {
    while (!open.empty()) {
      const Item item = open.back();
      open.pop_back();
      budget_.spend(1);
      if (!seen.insert(std::bit_cast<std::uint64_t>(item)).second) continue;
      const Node& node = program_[item.node];
      if (node.reads()) {
        scanning.push_back(item);
      } else if (node.kind == Node::Kind::fork) {
        open.insert(open.end(), {{node.first, item.callers}, {node.next, item.callers}});
      } else if (node.kind == Node::Kind::call) {
        auto& [rule, callers] = calls[program_.order(node.first)];
        rule = node.first;
        callers.push_back({node.next, item.callers});
        // A nullable rule is also stepped over here, so one that ends where it began needs no completion.
        if (program_.matches_empty(rule)) open.push_back(callers.back());
      } else if (node.kind == Node::Kind::done && began_earlier) {
        if (item.callers == kNoCallers) scanning.push_back(item);
        open.insert(open.end(), callers_[item.callers].begin(), callers_[item.callers].end());
      }
    }
    if (calls.empty()) return add_state(std::move(scanning));
    budget_.spend(4);
    auto [rule, callers] = std::move(calls.extract(calls.begin()).mapped());
    open.push_back({rule, callers_.id_of(std::move(callers))});
  }
}

StateId EarleyParser::add_state(Items items) {
  const StateId state = states_.id_of(std::move(items));
  if (const std::size_t needed = std::size_t{256} * states_.size(); transitions_.size() < needed) {
    transitions_.resize(needed, kUnknown);
    budget_.spend(kStateUnits);
  }
  return state;
}

std::int64_t EarleyParser::memory_bytes() const {
  return states_.memory_bytes() + callers_.memory_bytes() + kernels_.memory_bytes() +
         static_cast<std::int64_t>(transitions_.size() * sizeof(StateId));
}

StateId EarleyParser::compact(StateId state) {
  const Interner old_states = std::exchange(states_, {});
  const Interner old_callers = std::exchange(callers_, {});
  kernels_ = {};
  state_of_kernel_ = {kDead};
  transitions_ = std::vector<StateId>(256, kDead);

  // A set of callers refers only to older sets.
  std::vector<bool> is_live(old_callers.size());
  for (const Item item : old_states[state]) is_live[item.callers] = true;
  for (std::int32_t id = old_callers.size() - 1; id > kNoCallers; --id) {
    if (!is_live[id]) continue;
    for (const Item item : old_callers[id]) is_live[item.callers] = true;
  }
  std::vector<std::int32_t> new_ids(old_callers.size(), kNoCallers);
  const auto renumber = [&](Items items) {
    for (Item& item : items) item.callers = new_ids[item.callers];
    return items;
  };
  for (std::int32_t id = 0; id < old_callers.size(); ++id) {
    if (is_live[id]) new_ids[id] = callers_.id_of(renumber(old_callers[id]));
  }
  return add_state(renumber(old_states[state]));
}

}  // namespace cleave::grammar
