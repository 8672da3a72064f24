#pragma once

#include <functional>
#include <memory>
#include <span>

#include "cpu/packed_weight.hpp"
#include "cpu/workers.hpp"

namespace cleave::cpu {

/// Slices weights by NUMA node, and packs them. A node's slices lie end to end in large mappings, so that
/// small ones get huge pages too.
class WeightPacker {
 public:
  explicit WeightPacker(Workers& workers) : workers_(workers), nodes_(workers.nodes().size()) {}

  std::unique_ptr<const Weight> pack(const StoredMatrix& matrix, std::span<const float> bias,
                                     WeightFormat format);
  /// As DeviceMemory::pack_together.
  void pack_together(const std::function<void()>& load);

 private:
  /// A weight that has its memory, and is yet to be read into it.
  struct Unread {
    StoredMatrix matrix;
    std::vector<float> bias;
    WeightFormat format;
    PackedWeight weight;
  };

  struct UnreadPanel {
    std::shared_ptr<const Unread> source;
    int first_output;
  };

  struct Node {
    Mapping slab;
    std::int64_t slab_bytes = 0;
    std::int64_t used_bytes = 0;
    std::vector<Mapping> untouched_pages;
    std::vector<UnreadPanel> panels;
  };

  std::vector<PackedWeight::Slice> allocate_slices(const PackedWeight& weight);
  Mapping allocate(int index, std::int64_t bytes);
  void read_all();
  void read_panel(const UnreadPanel& panel, Workspace& workspace) const;
  /// Empties one list of every node into a job.
  template <typename Item, typename Visit>
  void drain(const char* job, std::vector<Item> Node::* list, const Visit& visit);

  Workers& workers_;
  std::vector<Node> nodes_;
  bool is_batching_ = false;
  std::int64_t unread_bytes_ = 0;
  std::uint32_t dither_ = 0;  // a fraction of 2^32
};

}  // namespace cleave::cpu
