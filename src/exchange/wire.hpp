#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tensor/tensor.hpp"

// The messages of the exchange. An item describes itself, so an FFN rank needs no other word from anyone:
//
//   item:   header | groups | the row of each route | rows, one for each token
//   reply:  header | rows, one for each route, unweighted
namespace cleave::wire {

struct RowFormat {
  DType dtype = DType::bfloat16;
  int cols = 0;

  std::int64_t bytes() const { return cols * size_of(dtype); }
};

struct Group {
  int expert = 0;
  int routes = 0;
};

/// Work for one holder at one layer, less the rows themselves.
struct Item {
  int sequence = 0;  // the reply repeats it
  int layer = 0;
  int rows = 0;
  std::vector<Group> groups;      // by rising expert
  std::vector<int> row_of_route;  // group after group

  int routes() const { return static_cast<int>(row_of_route.size()); }
};

/// A message in a slot: its size, and the part that holds rows.
struct Message {
  std::int64_t bytes = 0;
  Tensor rows;
};

/// A slot of this size takes any item with so many routes, and its reply.
std::int64_t slot_bytes_for(RowFormat format, std::int64_t routes);
std::int64_t routes_that_fit(RowFormat format, std::int64_t slot_bytes);

// The writers leave the rows to their caller. The readers trust no field, and copy what they check, as the
// peer can still write to the slot; they throw an Error for a malformed message.
Message write_item(const Item& item, RowFormat format, std::span<std::byte> slot);
Tensor read_item(std::span<std::byte> message, RowFormat format, Item& item);
Message write_reply(const Item& item, RowFormat format, std::span<std::byte> slot);
Tensor read_reply(std::span<std::byte> message, RowFormat format, const Item& item);

}  // namespace cleave::wire
