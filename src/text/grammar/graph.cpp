#include "text/grammar/graph.hpp"

#include <ranges>

#include "base/error.hpp"

namespace cleave::grammar {
namespace {

// A longer repetition is built from blocks of this many, which keeps the grammar small.
constexpr std::int64_t kBlock = 64;

}  // namespace

NodeId Graph::add(Node node) {
  if (nodes_.size() == kMaxNodes) throw Error("it is too large: its grammar has over {} nodes", kMaxNodes);
  nodes_.push_back(node);
  return static_cast<NodeId>(nodes_.size()) - 1;
}

NodeId Graph::byte(std::uint8_t low, std::uint8_t high, NodeId next) {
  return next == kNever ? kNever : add({Node::Kind::byte, low, high, 0, next});
}

NodeId Graph::text(std::string_view bytes, NodeId next) {
  for (const char last : std::views::reverse(bytes)) next = byte(last, last, next);
  return next;
}

NodeId Graph::token(TokenId id, NodeId next) { return add({Node::Kind::token, 0, 0, id, next}); }

NodeId Graph::call(NodeId rule, NodeId next) {
  if (rule == kNever || next == kDone) return rule;
  if (next == kNever || rule == kDone) return next;
  const Node& callee = nodes_[rule];
  if (callee.kind == Node::Kind::byte && callee.next == kDone) return byte(callee.low, callee.high, next);
  return add({Node::Kind::call, 0, 0, rule, next});
}

NodeId Graph::fork(NodeId first, NodeId second) {
  if (first == kNever || first == second) return second;
  return second == kNever ? first : add({Node::Kind::fork, 0, 0, first, second});
}

NodeId Graph::sequence(const std::vector<NodeId>& rules) {
  NodeId next = kDone;
  for (const NodeId last : std::views::reverse(rules)) next = call(last, next);
  return next;
}

NodeId Graph::choice(const std::vector<NodeId>& rules) {
  NodeId any = kNever;
  for (const NodeId rule : rules) any = fork(rule, any);
  return any;
}

NodeId Graph::repeat(NodeId rule, Count count, NodeId next) {
  if (count.min > count.max) return kNever;
  if (count.is_bounded()) return exactly(rule, count.min, at_most(rule, count.max - count.min, next));
  const NodeId loop = declare();
  define(loop, fork(call(rule, loop), next));
  return exactly(rule, count.min, loop);
}

NodeId Graph::exactly(NodeId rule, std::int64_t count, NodeId next) {
  if (count > kBlock) {
    return exactly(exactly(rule, kBlock, kDone), count / kBlock, exactly(rule, count % kBlock, next));
  }
  for (; count > 0; --count) next = call(rule, next);
  return next;
}

NodeId Graph::at_most(NodeId rule, std::int64_t count, NodeId next) {
  if (count > kBlock) {
    const NodeId block = exactly(rule, kBlock, kDone);
    const NodeId fewer_blocks = at_most(block, count / kBlock - 1, at_most(rule, kBlock - 1, next));
    return fork(fewer_blocks, exactly(block, count / kBlock, at_most(rule, count % kBlock, next)));
  }
  NodeId first = next;
  for (; count > 0; --count) first = fork(call(rule, first), next);
  return first;
}

void extend_can_end(std::span<const Node> nodes, std::vector<bool>& can_end,
                    const std::function<bool(const Node&)>& passes) {
  const auto known = static_cast<NodeId>(can_end.size());
  const std::size_t added = nodes.size() - known;
  can_end.resize(nodes.size());
  // A worklist: each new node waits for one or two others, and a node's waiters form a linked list.
  struct Waiter {
    NodeId node;
    int next;
  };
  std::vector<Waiter> waiters;
  waiters.reserve(2 * added);
  std::vector<int> first_waiter(added, -1);
  std::vector<int> missing(added);
  std::vector<NodeId> found;
  const auto satisfy = [&](NodeId id) {
    if (--missing[id - known] == 0) found.push_back(id);
  };
  const auto wait = [&](NodeId id, NodeId target) {
    if (target >= known) {
      waiters.push_back({id, first_waiter[target - known]});
      first_waiter[target - known] = static_cast<int>(waiters.size()) - 1;
    } else if (can_end[target]) {
      satisfy(id);
    }
  };

  for (NodeId id = known; id < std::ssize(nodes); ++id) {
    const Node& node = nodes[id];
    missing[id - known] = node.kind == Node::Kind::call ? 2 : 1;
    if (node.kind == Node::Kind::done) satisfy(id);
    if (node.has_two_links()) wait(id, node.first);
    if (node.has_two_links() || (node.reads() && passes(node))) wait(id, node.next);
  }
  while (!found.empty()) {
    const NodeId id = found.back();
    found.pop_back();
    can_end[id] = true;
    for (int i = first_waiter[id - known]; i >= 0; i = waiters[i].next) satisfy(waiters[i].node);
  }
}

}  // namespace cleave::grammar
