#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "checkpoint/gguf/architecture.hpp"
#include "checkpoint/gguf/inverses.hpp"

// All that llama.cpp's converter does to tensors, as tables. Names are without their layer's prefix.
namespace cleave::checkpoint {

/// A tensor that holds several which read the same input.
struct GgufFusion {
  std::string_view fused;
  std::array<std::string_view, 3> parts;
  std::int64_t GgufSizes::* later_size;  // of each part but the first, which has the rest
  bool by_columns = false;
};

/// If two tensors have one name in the model, they are stacked in the table's order.
struct GgufRenaming {
  std::string_view in_gguf;  // if it lacks the suffix, such as ".weight", that is carried over
  std::string_view in_model;
  Inverse inverse = nullptr;
};

struct GgufTables {
  std::vector<GgufFusion> fusions;
  std::vector<GgufRenaming> renamings;  // the first match counts
  std::string_view drafter_prefix;      // before a layer's number; empty if they follow the target's
};

GgufTables tables_for(GgufArchitecture architecture);

}  // namespace cleave::checkpoint
