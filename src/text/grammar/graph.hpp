#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.hpp"
#include "text/grammar/count.hpp"

namespace cleave::grammar {

using NodeId = std::int32_t;

/// A context-free grammar as a graph (a recursive transition network). Every node is also a rule, which
/// matches the texts that lead from it to `done`.
struct Node {
  enum class Kind : std::uint16_t {
    never,  // matches nothing
    done,   // goes back to the caller, or ends the reply
    byte,   // reads a byte from `low` to `high`, then goes to `next`
    token,  // reads the special token `first`, then goes to `next`
    call,   // matches the rule `first`, then goes to `next`
    fork,   // goes to `first` or to `next`
  };

  Kind kind = Kind::never;
  std::uint8_t low = 0;
  std::uint8_t high = 0;
  std::int32_t first = 0;
  NodeId next = 0;

  bool reads() const { return kind == Kind::byte || kind == Kind::token; }
  bool has_two_links() const { return kind == Kind::call || kind == Kind::fork; }
};

constexpr NodeId kNever = 0;
constexpr NodeId kDone = 1;
constexpr int kMaxNodes = 500'000;

/// Builds a grammar back to front: each function takes the node that comes `next`, and returns the new start.
class Graph {
 public:
  std::span<const Node> nodes() const { return nodes_; }

  NodeId byte(std::uint8_t low, std::uint8_t high, NodeId next = kDone);
  NodeId text(std::string_view bytes, NodeId next = kDone);
  NodeId token(TokenId id, NodeId next);
  NodeId call(NodeId rule, NodeId next);
  NodeId fork(NodeId first, NodeId second);
  NodeId sequence(const std::vector<NodeId>& rules);
  NodeId choice(const std::vector<NodeId>& rules);
  /// The number of nodes that this adds is logarithmic in the counts.
  NodeId repeat(NodeId rule, Count count, NodeId next = kDone);

  /// A forward declaration, for loops and recursion: the node can be used before `define` gives its rule.
  NodeId declare() { return add({Node::Kind::fork}); }
  void define(NodeId declared, NodeId rule) { nodes_[declared].first = rule; }

 private:
  NodeId add(Node node);
  NodeId exactly(NodeId rule, std::int64_t count, NodeId next);
  NodeId at_most(NodeId rule, std::int64_t count, NodeId next);

  std::vector<Node> nodes_{{Node::Kind::never}, {Node::Kind::done}};
};

/// Extends `can_end` to the nodes that it does not cover yet. A node can end (is productive) if it leads to
/// `done` through only those byte and token nodes that `passes` allows.
void extend_can_end(std::span<const Node> nodes, std::vector<bool>& can_end,
                    const std::function<bool(const Node&)>& passes);

}  // namespace cleave::grammar
