#include "exchange/wire.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace cleave::wire {
namespace {

constexpr std::int32_t kItemMagic = 0x49564C43;   // "CLVI"
constexpr std::int32_t kReplyMagic = 0x52564C43;  // "CLVR"
constexpr std::int32_t kVersion = 1;

struct Header {
  std::int32_t magic, version, dtype, cols;
  std::int32_t sequence, layer, rows, groups, routes;

  bool operator==(const Header&) const = default;
};

Header header_for(std::int32_t magic, RowFormat format, const Item& item) {
  Header header{magic, kVersion, static_cast<std::int32_t>(format.dtype), format.cols, item.sequence, item.layer};
  header.rows = magic == kReplyMagic ? item.routes() : item.rows;
  header.groups = magic == kReplyMagic ? 0 : static_cast<std::int32_t>(item.groups.size());
  header.routes = magic == kReplyMagic ? 0 : item.routes();
  return header;
}

/// Every offset of a message.
struct Layout {
  Layout(const Header& header, RowFormat format)
      : routes(groups + header.groups * std::int64_t{sizeof(Group)}),
        rows(round_up<std::int64_t>(routes + header.routes * sizeof(int), kCacheLineBytes)),
        end(rows + header.rows * format.bytes()) {}

  std::int64_t groups = sizeof(Header);
  std::int64_t routes, rows, end;
};

Message write_header(const Header& header, RowFormat format, std::span<std::byte> slot) {
  const Layout layout(header, format);
  if (layout.end > std::ssize(slot)) {
    throw Error("a message of {} rows does not fit a slot of {} bytes", header.rows, slot.size());
  }
  std::memcpy(slot.data(), &header, sizeof header);
  return {layout.end, Tensor::contiguous(slot.data() + layout.rows, format.dtype, header.rows, format.cols)};
}

Header read_header(std::span<const std::byte> message, std::int32_t magic, RowFormat format) {
  Header header{};
  if (message.size() < sizeof header) throw Error("a message of {} bytes is too short", message.size());
  std::memcpy(&header, message.data(), sizeof header);
  if (header.magic != magic || header.version != kVersion) {
    throw Error("a message has the unknown kind {:#x}, version {}", header.magic, header.version);
  }
  if (header.dtype != static_cast<std::int32_t>(format.dtype) || header.cols != format.cols) {
    throw Error("a message has rows of {} values of type {}, not {} of {}", header.cols, header.dtype,
                format.cols, name_of(format.dtype));
  }
  if (header.rows < 1 || header.groups < 0 || header.routes < 0 ||
      Layout(header, format).end != std::ssize(message)) {
    throw Error("a message of {} bytes claims {} rows, {} groups and {} routes", message.size(), header.rows,
                header.groups, header.routes);
  }
  return header;
}

void check_routes(const Item& item) {
  std::int64_t routes = 0;
  int last_expert = -1;
  for (const Group& group : item.groups) {
    if (group.expert <= last_expert || group.routes < 1) {
      throw Error("an item has a group of {} routes for expert {}, after expert {}", group.routes, group.expert,
                  last_expert);
    }
    last_expert = group.expert;
    routes += group.routes;
  }
  if (routes != item.routes()) throw Error("an item's groups have {} of its {} routes", routes, item.routes());
  for (const int row : item.row_of_route) {
    if (row < 0 || row >= item.rows) throw Error("an item of {} rows routes row {}", item.rows, row);
  }
}

// At worst, each route has a group and a row to itself.
constexpr std::int64_t kFixedBytes = sizeof(Header) + kCacheLineBytes;
constexpr std::int64_t kBytesBesideRow = sizeof(Group) + sizeof(int);

}  // namespace

std::int64_t slot_bytes_for(RowFormat format, std::int64_t routes) {
  return kFixedBytes + routes * (kBytesBesideRow + format.bytes());
}

std::int64_t routes_that_fit(RowFormat format, std::int64_t slot_bytes) {
  return (slot_bytes - kFixedBytes) / (kBytesBesideRow + format.bytes());
}

Message write_item(const Item& item, RowFormat format, std::span<std::byte> slot) {
  const Header header = header_for(kItemMagic, format, item);
  const Message message = write_header(header, format, slot);
  const Layout layout(header, format);
  std::ranges::copy(std::as_bytes(std::span(item.groups)), slot.data() + layout.groups);
  std::ranges::copy(std::as_bytes(std::span(item.row_of_route)), slot.data() + layout.routes);
  return message;
}

Tensor read_item(std::span<std::byte> message, RowFormat format, Item& item) {
  const Header header = read_header(message, kItemMagic, format);
  if (header.routes < header.rows || header.groups < 1) {
    throw Error("an item has {} rows but {} routes in {} groups", header.rows, header.routes, header.groups);
  }
  const Layout layout(header, format);
  item = {header.sequence, header.layer, header.rows, std::vector<Group>(header.groups),
          std::vector<int>(header.routes)};
  std::memcpy(item.groups.data(), message.data() + layout.groups, std::span(item.groups).size_bytes());
  std::memcpy(item.row_of_route.data(), message.data() + layout.routes, std::span(item.row_of_route).size_bytes());
  check_routes(item);
  return Tensor::contiguous(message.data() + layout.rows, format.dtype, header.rows, format.cols);
}

Message write_reply(const Item& item, RowFormat format, std::span<std::byte> slot) {
  return write_header(header_for(kReplyMagic, format, item), format, slot);
}

Tensor read_reply(std::span<std::byte> message, RowFormat format, const Item& item) {
  const Header header = read_header(message, kReplyMagic, format);
  if (header != header_for(kReplyMagic, format, item)) {
    throw Error("a reply with {} rows for item {} came in place of one with {} for item {}", header.rows,
                header.sequence, item.routes(), item.sequence);
  }
  return Tensor::contiguous(message.data() + Layout(header, format).rows, format.dtype, header.rows, format.cols);
}

}  // namespace cleave::wire
