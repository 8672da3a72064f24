#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tensor/device.hpp"

// The messages of the exchange. An item describes itself, so an FFN rank needs no other word from anyone:
//
//   item:   header | groups | the row of each route | rows, one for each token
//   reply:  header | rows, one for each route, unweighted
namespace cleave::exchange::wire {

struct Format {
  int cols = 0;
  DType dtype = DType::bfloat16;
  bool int8_items = false;  // replies always have `dtype`
  bool hadamard = false;    // int8 rows are rotated as the experts' weights were

  DType item_dtype() const { return int8_items ? DType::int8 : dtype; }
};

struct Group {
  int expert = 0;
  int routes = 0;
};

/// Work for one holder at one layer, less its rows and their indices.
struct Item {
  int transfer = 0;  // a serial number, which the chunks of one transfer share and the reply repeats
  int layer = 0;
  int rows = 0;
  int routes = 0;
  std::vector<Group> groups;  // by rising expert
};

/// A message in a slot, with the parts that its writer has still to fill.
struct Draft {
  std::int64_t head_bytes = 0;  // before the rows
  std::int64_t bytes = 0;
  DispatchTarget body;  // a reply has only rows
};

/// An item that has been checked. All but the rows is a copy, since the peer can still write to the slot.
struct Received {
  Item item;
  std::vector<int> row_of_route;  // group after group
  Tensor rows;
};

/// A slot of this size takes any item with so many routes, and its reply.
std::int64_t slot_bytes_for(Format format, std::int64_t routes);
std::int64_t routes_that_fit(Format format, std::int64_t slot_bytes);

// The readers trust no field, and throw an Error for a malformed message.
Draft write_item(const Item& item, Format format, std::span<std::byte> slot);
Received read_item(std::span<std::byte> message, Format format);
Draft write_reply(const Item& item, Format format, std::span<std::byte> slot);
Tensor read_reply(std::span<std::byte> message, Format format, const Item& item);
/// The layer that an item or a reply claims. Nothing for any other message.
std::optional<int> layer_in(std::span<const std::byte> message);

}  // namespace cleave::exchange::wire
