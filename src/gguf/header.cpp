#include "gguf/header.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/arithmetic.hpp"

namespace cleave::gguf {
namespace {

/// Reads a header from the front. Its length is not stored, so the buffer doubles as needed. Nothing is
/// allocated for a count before the file has shown the bytes to back it.
class HeaderCursor {
 public:
  explicit HeaderCursor(const ByteSource& source) : source_(source) {}

  const std::string& name() const { return source_.name; }
  std::int64_t position() const { return position_; }

  /// Valid until the next call.
  std::string_view bytes(std::uint64_t count) {
    if (count > buffer_.size() - position_) fill(count);
    return std::string_view(buffer_).substr(std::exchange(position_, position_ + count), count);
  }

  template <typename Number>
  Number number() {
    Number value{};
    bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string_view string() { return bytes(number<std::uint64_t>()); }

  template <typename Stored = std::uint64_t>
  std::int64_t count(std::int64_t limit, std::string_view what) {
    const auto value = number<Stored>();
    if (std::cmp_greater(value, limit))
      throw damaged(fmt::format("it claims {} {}, and the limit is {}", value, what, limit));
    return static_cast<std::int64_t>(value);
  }

  Error damaged(std::string_view cause) const { return Error("{} is damaged: {}", name(), cause); }

  std::string finish() && {
    buffer_.resize(position_);
    return std::move(buffer_);
  }

 private:
  void fill(std::uint64_t count) {
    constexpr std::int64_t kFirstReadBytes = 256 << 10;
    if (std::cmp_greater(count, kMaxHeaderBytes - position_))
      throw damaged(fmt::format("its header claims more than the limit of {} MiB", kMaxHeaderBytes >> 20));
    const std::int64_t needed = position_ + static_cast<std::int64_t>(count);
    if (needed > source_.size) {
      throw Error("{} is cut short: its {} bytes end within the header; download it again", name(),
                  source_.size);
    }
    const auto held = std::ssize(buffer_);
    buffer_.resize(std::min({std::max({needed, 2 * held, kFirstReadBytes}), source_.size, kMaxHeaderBytes}));
    source_.read(held, std::as_writable_bytes(std::span(buffer_).subspan(held)));
  }

  const ByteSource& source_;
  std::string buffer_;
  std::int64_t position_ = 0;
};

void check_signature(HeaderCursor& cursor) {
  if (cursor.bytes(kMagic.size()) != kMagic)
    throw Error("{} is not a GGUF file: it does not start with \"{}\"", cursor.name(), kMagic);
  const auto version = cursor.number<std::uint32_t>();
  if (version == 2 || version == 3) return;
  if (version == 2 << 24 || version == 3 << 24)
    throw Error("{} is big-endian; Cleave reads only little-endian GGUF files", cursor.name());
  throw Error("{} is in version {} of GGUF; Cleave reads versions 2 and 3", cursor.name(), version);
}

Metadata::Value skip_value(HeaderCursor& cursor, std::string_view key) {
  Metadata::Value value{.type = cursor.number<ValueType>(), .is_array = false, .count = 1};
  if (value.type == ValueType::array) {
    value.is_array = true;
    value.type = cursor.number<ValueType>();
    value.count = cursor.count(kMaxArrayLength, "elements in " + printable(key));
  }
  value.offset = cursor.position();
  if (value.type == ValueType::string) {
    for (std::int64_t i = 0; i < value.count; ++i) cursor.string();
  } else if (const int bytes = scalar_bytes(value.type)) {
    cursor.bytes(value.count * bytes);
  } else if (value.type == ValueType::array) {
    throw Error("{} in {} is an array of arrays, which Cleave does not read", printable(key), cursor.name());
  } else {
    throw cursor.damaged(
        fmt::format("{} has the unknown type {}", printable(key), static_cast<std::uint32_t>(value.type)));
  }
  return value;
}

Metadata::Values read_values(HeaderCursor& cursor, std::int64_t count) {
  Metadata::Values values;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::string key(cursor.string());
    if (!values.emplace(key, skip_value(cursor, key)).second)
      throw cursor.damaged(fmt::format("it has the key {} twice", printable(key)));
  }
  return values;
}

/// Its offset is still from the start of the tensors' bytes.
TensorInfo read_tensor_info(HeaderCursor& cursor) {
  TensorInfo tensor{.name = std::string(cursor.string())};
  const std::string name = printable(tensor.name);
  tensor.shape.resize(cursor.count<std::uint32_t>(kMaxDimensions, "dimensions for " + name));
  std::int64_t values = 1;
  for (std::int64_t& extent : tensor.shape) {
    extent = cursor.count(kMaxExtent / values, "values along a dimension of " + name);
    if (extent == 0) throw cursor.damaged(name + " has a dimension of 0");
    values *= extent;
  }
  if (tensor.shape.empty()) tensor.shape = {1};
  std::ranges::reverse(tensor.shape);

  const auto type_id = cursor.number<std::uint32_t>();
  tensor.type = find_supported_type(type_id);
  if (tensor.type == nullptr) {
    throw Error("{} in {} has the type {}, which Cleave does not read; choose a file that has only {}", name,
                cursor.name(), describe_type(type_id), supported_type_names());
  }
  if (tensor.shape.back() % tensor.type->block_values != 0) {
    throw cursor.damaged(fmt::format("{} has rows of {} values, but a block of {} has {}", name,
                                     tensor.shape.back(), tensor.type->name, tensor.type->block_values));
  }
  tensor.bytes = values / tensor.type->block_values * tensor.type->block_bytes;
  tensor.offset = cursor.count(kMaxExtent, "bytes before " + name);
  return tensor;
}

std::int64_t alignment_of(const Metadata& metadata) {
  constexpr std::string_view kKey = "general.alignment";
  const auto alignment = metadata.get_or<std::int64_t>(kKey, 32);
  if (alignment <= 0 || alignment > kMaxAlignment || !std::has_single_bit(std::uint64_t(alignment)))
    throw metadata.error(kKey, fmt::format("must be a power of two up to {}", kMaxAlignment));
  return alignment;
}

/// Makes the offsets absolute.
void place_tensors(Header& header) {
  const std::int64_t alignment = alignment_of(header.metadata);
  const std::int64_t start = round_up(header.bytes, alignment);
  std::ranges::sort(header.tensors, {}, &TensorInfo::offset);
  std::int64_t end = start;
  for (TensorInfo& tensor : header.tensors) {
    const auto damaged = [&](const std::string& cause) {
      return Error("{} is damaged: {} {}", header.metadata.file_name(), printable(tensor.name), cause);
    };
    tensor.offset += start;
    if (tensor.offset % alignment != 0) throw damaged(fmt::format("is not aligned to {} bytes", alignment));
    if (tensor.offset < end) throw damaged("overlaps the tensor before it");
    end = tensor.offset + tensor.bytes;
  }
}

}  // namespace

Header read_header(const ByteSource& source) {
  HeaderCursor cursor(source);
  check_signature(cursor);
  const std::int64_t tensor_count = cursor.count(kMaxTensors, "tensors");
  Metadata::Values values = read_values(cursor, cursor.count(kMaxKeys, "keys"));
  Header header;
  for (std::int64_t i = 0; i < tensor_count; ++i) header.tensors.push_back(read_tensor_info(cursor));
  header.bytes = cursor.position();
  header.metadata = Metadata(source.name, std::move(cursor).finish(), std::move(values));
  place_tensors(header);
  return header;
}

}  // namespace cleave::gguf
