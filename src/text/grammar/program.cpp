#include "text/grammar/program.hpp"

#include <bit>
#include <cstring>
#include <type_traits>

#include "base/error.hpp"

namespace cleave::grammar {

// The encoding is the root's id and then the nodes, in their memory layout.
static_assert(std::has_unique_object_representations_v<Node> && std::endian::native == std::endian::little);

std::string Program::encode(std::span<const Node> nodes, NodeId root) {
  std::string encoded(sizeof root + nodes.size_bytes(), '\0');
  std::memcpy(encoded.data(), &root, sizeof root);
  std::memcpy(encoded.data() + sizeof root, nodes.data(), nodes.size_bytes());
  return encoded;
}

Program::Program(std::string_view encoded, const Vocabulary& vocabulary) {
  decode(encoded, vocabulary);
  std::vector<bool> can_end;
  extend_can_end(nodes_, can_end, [&](const Node& node) {
    return node.kind == Node::Kind::token || vocabulary.can_write_any(node.low, node.high);
  });
  if (!can_end[root_]) throw Error("no reply in the model's vocabulary satisfies the grammar");
  for (std::size_t id = 0; id < nodes_.size(); ++id) {
    if (!can_end[id]) nodes_[id] = {};
  }
  extend_can_end(nodes_, matches_empty_, [](const Node&) { return false; });
  sort_topologically();
}

void Program::decode(std::string_view encoded, const Vocabulary& vocabulary) {
  const std::size_t count = encoded.size() / sizeof(Node);
  if (encoded.size() % sizeof(Node) != sizeof root_ || count <= kDone || count > kMaxNodes) {
    throw Error("a grammar cannot have {} bytes", encoded.size());
  }
  nodes_.resize(count);
  encoded.copy(reinterpret_cast<char*>(&root_), sizeof root_);
  encoded.copy(reinterpret_cast<char*>(nodes_.data()), count * sizeof(Node), sizeof root_);

  const auto exists = [&](NodeId id) { return id >= 0 && id < std::ssize(nodes_); };
  if (!exists(root_)) throw Error("the grammar's root is malformed");
  for (NodeId id = 0; exists(id); ++id) {
    const Node& node = nodes_[id];
    const bool is_sound =
        node.kind <= Node::Kind::fork && (node.kind == Node::Kind::done) == (id == kDone) &&
        node.low <= node.high && exists(node.next) &&
        (node.kind == Node::Kind::token ? vocabulary.is_special(node.first) : exists(node.first));
    if (!is_sound) throw Error("node {} of the grammar is malformed", id);
  }
}

void Program::sort_topologically() {
  const auto for_each_successor = [&](const Node& node, const auto& visit) {
    if (!node.has_two_links()) return;
    visit(node.first);
    if (node.kind == Node::Kind::fork || matches_empty_[node.first]) visit(node.next);
  };
  std::vector<int> predecessors(nodes_.size());
  for (const Node& node : nodes_) for_each_successor(node, [&](NodeId next) { ++predecessors[next]; });
  std::vector<NodeId> sorted;
  sorted.reserve(nodes_.size());
  for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
    if (predecessors[id] == 0) sorted.push_back(id);
  }
  order_.resize(nodes_.size());
  for (int place = 0; place < std::ssize(sorted); ++place) {
    order_[sorted[place]] = place;
    for_each_successor(nodes_[sorted[place]], [&](NodeId next) {
      if (--predecessors[next] == 0) sorted.push_back(next);
    });
  }
  if (sorted.size() < nodes_.size()) throw Error("the grammar can loop without reading anything");
}

}  // namespace cleave::grammar
