#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/graph.hpp"
#include "text/grammar/vocabulary.hpp"

namespace cleave::grammar {

/// A compiled grammar, ready for the Earley parser. Nodes that the vocabulary cannot complete are pruned, so
/// a reply never reaches a dead end.
class Program {
 public:
  static std::string encode(std::span<const Node> nodes, NodeId root);
  /// Validates all of `encoded`, which comes from a peer.
  Program(std::string_view encoded, const Vocabulary& vocabulary);

  NodeId root() const { return root_; }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  bool matches_empty(NodeId id) const { return matches_empty_[id]; }
  /// The topological order: higher for every node that this one reaches without consuming input.
  int order(NodeId id) const { return order_[id]; }

 private:
  void decode(std::string_view encoded, const Vocabulary& vocabulary);
  void sort_topologically();

  NodeId root_ = kNever;
  std::vector<Node> nodes_;
  std::vector<bool> matches_empty_;
  std::vector<int> order_;
};

}  // namespace cleave::grammar
