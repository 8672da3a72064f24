#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/step_kind.hpp"
#include "tensor/device.hpp"
#include "transport/channel.hpp"

// The messages of dispatch and combine. An item is one dispatch message: the routes of some tokens, at one
// layer, to one holder (a rank that holds their experts). It describes itself, and needs no set-up:
//
//   item:   header | groups | the row of each route | rows, one for each token
//   reply:  header | rows, one for each route, unweighted
namespace cleave::exchange::wire {

struct Format {
  int cols = 0;
  DType dtype = DType::bfloat16;
  bool int8_items = false;  // replies always have `dtype`
  bool hadamard = false;    // int8 rows get the Hadamard rotation that the experts' weights got

  DType item_dtype() const { return int8_items ? DType::int8 : dtype; }
};

/// An item's routes to one expert.
struct Group {
  int expert = 0;
  int routes = 0;
};

/// An item without its rows and their indices.
struct Item {
  int transfer = 0;  // the serial number of its Transfer, which the reply repeats
  int layer = 0;
  int rows = 0;
  int routes = 0;
  std::vector<Group> groups;  // by rising expert
  StepKind step = StepKind::decode;
};

/// A message in a slot, whose body its writer has still to fill.
struct Outgoing {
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
Outgoing write_item(const Item& item, Format format, std::span<std::byte> slot);
Received read_item(std::span<std::byte> message, Format format);
Outgoing write_reply(const Item& item, Format format, std::span<std::byte> slot);
Tensor read_reply(std::span<std::byte> message, Format format, const Item& item);
/// The layer that an item or a reply claims. Nothing for any other message.
std::optional<int> layer_in(std::span<const std::byte> message);

/// Rows that lie in one of the channel's slots, as the rank's Device sees them.
inline Tensor on_device(Tensor rows, const transport::Channel& channel) {
  rows.data = channel.device_address(rows.data);
  return rows;
}

}  // namespace cleave::exchange::wire
