#include "exchange/wire.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace cleave::exchange::wire {
namespace {

constexpr std::int32_t kItemMagic = 0x49564C43;   // "CLVI"
constexpr std::int32_t kReplyMagic = 0x52564C43;  // "CLVR"
constexpr std::int32_t kVersion = 2;

struct Header {
  std::int32_t magic, version, dtype, cols;
  std::int32_t transfer, layer, rows, groups, routes, step;

  bool operator==(const Header&) const = default;
};

Header item_header(const Item& item, Format format) {
  return {kItemMagic,
          kVersion,
          static_cast<std::int32_t>(format.item_dtype()),
          format.cols,
          item.transfer,
          item.layer,
          item.rows,
          static_cast<std::int32_t>(item.groups.size()),
          item.routes,
          static_cast<std::int32_t>(item.step)};
}

Header reply_header(const Item& item, Format format) {
  return {kReplyMagic, kVersion,   static_cast<std::int32_t>(format.dtype), format.cols, item.transfer,
          item.layer,  item.routes};
}

/// Every offset of a message.
struct Layout {
  explicit Layout(const Header& header)
      : routes(groups + header.groups * std::int64_t{sizeof(Group)}),
        rows(round_up<std::int64_t>(routes + header.routes * sizeof(int), kCacheLineBytes)),
        end(rows + header.rows * row_bytes(static_cast<DType>(header.dtype), header.cols)) {}

  std::int64_t groups = sizeof(Header);
  std::int64_t routes, rows, end;
};

DispatchTarget body_of(const Header& header, std::span<std::byte> message) {
  const Layout layout(header);
  return {Tensor::contiguous(message.data() + layout.rows, static_cast<DType>(header.dtype), header.rows,
                             header.cols),
          {reinterpret_cast<int*>(message.data() + layout.routes), static_cast<std::size_t>(header.routes)}};
}

Outgoing write_header(const Header& header, std::span<std::byte> slot) {
  const std::int64_t bytes = Layout(header).end;
  if (bytes > std::ssize(slot)) {
    throw Error("a message of {} rows does not fit a slot of {} bytes", header.rows, slot.size());
  }
  std::memcpy(slot.data(), &header, sizeof header);
  return {Layout(header).rows, bytes, body_of(header, slot)};
}

/// A header of the same kind and row format as `expected`, whose sizes add up to the message's.
Header read_header(std::span<const std::byte> message, const Header& expected) {
  Header header{};
  if (message.size() < sizeof header) throw Error("a message of {} bytes is too short", message.size());
  std::memcpy(&header, message.data(), sizeof header);
  if (header.magic != expected.magic || header.version != expected.version) {
    throw Error("a message has the unknown kind {:#x}, version {}", header.magic, header.version);
  }
  if (header.dtype != expected.dtype || header.cols != expected.cols) {
    throw Error("a message has rows of {} values of type {}, not {} of {}", header.cols, header.dtype,
                expected.cols, name_of(static_cast<DType>(expected.dtype)));
  }
  if (header.rows < 1 || header.groups < 0 || header.routes < 0 ||
      Layout(header).end != std::ssize(message)) {
    throw Error("a message of {} bytes claims {} rows, {} groups and {} routes", message.size(), header.rows,
                header.groups, header.routes);
  }
  return header;
}

void check_routes(const Item& item, std::span<const int> row_of_route) {
  std::int64_t routes = 0;
  int last_expert = -1;
  for (const Group& group : item.groups) {
    if (group.expert <= last_expert || group.routes < 1) {
      throw Error("an item has a group of {} routes for expert {}, after expert {}", group.routes,
                  group.expert, last_expert);
    }
    last_expert = group.expert;
    routes += group.routes;
  }
  if (routes != item.routes) throw Error("an item's groups have {} of its {} routes", routes, item.routes);
  for (const int row : row_of_route) {
    if (row < 0 || row >= item.rows) throw Error("an item of {} rows routes row {}", item.rows, row);
  }
}

constexpr std::int64_t kFixedBytes = sizeof(Header) + kCacheLineBytes;

/// At worst, a route has a group and a row to itself.
std::int64_t max_route_bytes(Format format) {
  return sizeof(Group) + sizeof(int) +
         std::max(row_bytes(format.dtype, format.cols), row_bytes(format.item_dtype(), format.cols));
}

}  // namespace

std::int64_t slot_bytes_for(Format format, std::int64_t routes) {
  return kFixedBytes + routes * max_route_bytes(format);
}

std::int64_t routes_that_fit(Format format, std::int64_t slot_bytes) {
  return (slot_bytes - kFixedBytes) / max_route_bytes(format);
}

Outgoing write_item(const Item& item, Format format, std::span<std::byte> slot) {
  const Header header = item_header(item, format);
  const Outgoing outgoing = write_header(header, slot);
  std::memcpy(slot.data() + Layout(header).groups, item.groups.data(), std::span(item.groups).size_bytes());
  return outgoing;
}

Received read_item(std::span<std::byte> message, Format format) {
  const Header header = read_header(message, item_header({}, format));
  if (header.routes < header.rows || header.groups < 1) {
    throw Error("an item has {} rows but {} routes in {} groups", header.rows, header.routes, header.groups);
  }
  if (header.step < 0 || header.step >= std::ssize(kStepKinds))
    throw Error("an item is of the unknown kind of step {}", header.step);
  const DispatchTarget body = body_of(header, message);
  Received received{{header.transfer, header.layer, header.rows, header.routes,
                     std::vector<Group>(header.groups), static_cast<StepKind>(header.step)},
                    {body.row_of_route.begin(), body.row_of_route.end()},
                    body.rows};
  const std::span groups(received.item.groups);
  std::memcpy(groups.data(), message.data() + Layout(header).groups, groups.size_bytes());
  check_routes(received.item, received.row_of_route);
  return received;
}

Outgoing write_reply(const Item& item, Format format, std::span<std::byte> slot) {
  return write_header(reply_header(item, format), slot);
}

Tensor read_reply(std::span<std::byte> message, Format format, const Item& item) {
  const Header awaited = reply_header(item, format);
  const Header header = read_header(message, awaited);
  if (header != awaited) {
    throw Error("a reply with {} rows for transfer {} came in place of one with {} for transfer {}",
                header.rows, header.transfer, awaited.rows, awaited.transfer);
  }
  return body_of(header, message).rows;
}

std::optional<int> layer_in(std::span<const std::byte> message) {
  Header header{};
  if (message.size() >= sizeof header) std::memcpy(&header, message.data(), sizeof header);
  return header.magic == kItemMagic || header.magic == kReplyMagic ? std::optional(header.layer)
                                                                   : std::nullopt;
}

}  // namespace cleave::exchange::wire
