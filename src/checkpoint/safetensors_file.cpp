#include "checkpoint/safetensors_file.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/arithmetic.hpp"
#include "checkpoint/supply.hpp"

namespace cleave::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::int64_t kLengthBytes = 8;
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

template <DType type>
void widen_floats(const std::byte* values, std::span<float> out) {
  widen(type, values, out);
}

template <typename Integer>
void widen_integers(const std::byte* values, std::span<float> out) {
  for (std::size_t i = 0; i < out.size(); ++i) {
    Integer value = 0;
    std::memcpy(&value, values + i * sizeof value, sizeof value);
    out[i] = static_cast<float>(value);
  }
}

void widen_e8m0(const std::byte* values, std::span<float> out) {
  for (float& value : out) value = from_e8m0(std::to_integer<std::uint8_t>(*values++));
}

void widen_e4m3(const std::byte* values, std::span<float> out) {
  for (float& value : out) value = from_e4m3(std::to_integer<std::uint8_t>(*values++));
}

struct ElementType {
  std::string_view name;
  std::int64_t bytes;
  void (*widen)(const std::byte* values, std::span<float> out) = nullptr;
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {"F32", 4, widen_floats<DType::float32>},
    {"BF16", 2, widen_floats<DType::bfloat16>},
    {"F16", 2, widen_floats<DType::float16>},
    {"I64", 8, widen_integers<std::int64_t>},
    {"I32", 4, widen_integers<std::int32_t>},
    {"I8", 1, widen_integers<std::int8_t>},
    {"F8_E8M0", 1, widen_e8m0},
    {"F8_E4M3", 1, widen_e4m3},
    {"U8", 1},
});

const ElementType* find_type(std::string_view name) {
  const auto* found = std::ranges::find(kElementTypes, name, &ElementType::name);
  return found == kElementTypes.end() ? nullptr : found;
}

std::uint64_t hash_byte(std::uint64_t digest, unsigned char byte) { return random_bits(digest, byte); }

std::string read_header_text(const InputFile& file) {
  const std::string name = file.path().string();
  refuse_lfs_pointer(file);
  if (file.size() < kLengthBytes) throw Error("{} is cut short: it has only {} bytes", name, file.size());
  std::uint64_t length = 0;
  file.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes) {
    throw Error("{} is not a safetensors file: it claims a header of {} bytes", name, length);
  }
  if (std::cmp_greater(kLengthBytes + length, file.size())) {
    throw Error("{} is cut short: it has {} bytes, and its header alone needs {}; download it again", name,
                file.size(), kLengthBytes + length);
  }
  std::string text(length, '\0');
  file.read_at(kLengthBytes, std::as_writable_bytes(std::span(text)));
  return text;
}

std::optional<Shape> counts_in(const Json& fields, const char* key) {
  const auto is_count = [](const Json& value) {
    return value.is_number_unsigned() && value.get<std::uint64_t>() < std::uint64_t{1} << 60;
  };
  const auto list = fields.find(key);
  if (list == fields.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count))
    return {};
  return list->get<Shape>();
}

std::optional<TensorEntry> parse_entry(const Json& fields) {
  const auto dtype = fields.find("dtype");
  const std::optional<Shape> shape = counts_in(fields, "shape");
  const std::optional<Shape> range = counts_in(fields, "data_offsets");
  if (dtype == fields.end() || !dtype->is_string() || !shape || !range || range->size() != 2) return {};

  TensorEntry entry{.dtype_name = *dtype, .shape = *shape, .offset = range->front()};
  entry.bytes = range->back() - range->front();
  if (entry.bytes < 0) return {};
  const ElementType* type = find_type(entry.dtype_name);
  if (type != nullptr) {
    std::int64_t bytes = type->bytes;
    const auto overflows = [&](std::int64_t extent) { return __builtin_mul_overflow(bytes, extent, &bytes); };
    if (std::ranges::any_of(entry.shape, overflows) || bytes != entry.bytes) return {};
  }
  entry.start_hashing();
  return entry;
}

/// The format demands that the tensors fill the file from `start` on, without a gap or an overlap.
void check_layout(const InputFile& file, std::int64_t start, const TensorEntries& tensors,
                  bool may_end_early) {
  std::multimap<std::pair<std::int64_t, std::int64_t>, const TensorEntry*> by_place;
  for (const auto& [name, entry] : tensors) by_place.emplace(std::pair(entry.offset, entry.bytes), &entry);
  std::int64_t end = start;
  for (const auto& [place, entry] : by_place) {
    if (entry->offset != end) {
      throw entry->error(entry->offset < end ? "overlaps another tensor"
                                             : "follows bytes that no tensor has");
    }
    end += entry->bytes;
  }
  if (end == file.size() || may_end_early) return;
  throw Error("{} is {}: it has {} bytes, and its tensors need {}; download it again", file.path().string(),
              end > file.size() ? "cut short" : "too long", file.size(), end);
}

void read_unhashed(const TensorEntry& tensor, std::int64_t first_byte, std::span<std::byte> out) {
  if (tensor.supply) return tensor.supply->read(tensor, first_byte, out);
  tensor.file->read_at(tensor.offset + first_byte, out);
}

}  // namespace

void TensorEntry::read_bytes(std::int64_t first_byte, std::span<std::byte> out) const {
  read_unhashed(*this, first_byte, out);
  if (hasher) hasher->note(first_byte, out);
}

void TensorEntry::read(std::int64_t first, std::span<float> out) const {
  const ElementType* type = find_type(dtype_name);
  expect(type != nullptr && type->widen != nullptr, "a type whose values stand alone");
  std::array<std::byte, 1 << 17> buffer;
  // Whole rows where they fit, as the hasher would have to read a row that is cut again.
  const std::size_t row_bytes = hasher ? std::max<std::int64_t>(hasher->row_bytes(), 1) : type->bytes;
  const std::size_t bytes_per_read =
      row_bytes > buffer.size() ? buffer.size() : buffer.size() / row_bytes * row_bytes;
  const std::size_t values_per_read = bytes_per_read / type->bytes;
  for (std::size_t done = 0; done < out.size(); done += values_per_read) {
    const std::span<float> part = out.subspan(done, std::min(values_per_read, out.size() - done));
    read_bytes((first + done) * type->bytes, std::span(buffer).first(part.size() * type->bytes));
    type->widen(buffer.data(), part);
  }
}

StoredMatrix TensorEntry::matrix(std::int64_t rows, std::int64_t cols) const {
  WeightEncoding encoding = WeightEncoding::float32;
  if (dtype_name == "BF16") encoding = WeightEncoding::bfloat16;
  if (dtype_name == "F16") encoding = WeightEncoding::float16;
  return {rows, cols, encoding, std::bind_front(&TensorEntry::read, *this)};
}

std::uint64_t TensorEntry::digest() const {
  std::string sample = fmt::format("{} {}", dtype_name, fmt::join(shape, " "));
  std::string piece(std::min<std::int64_t>(bytes, 64), 0);
  const std::int64_t last = bytes - std::ssize(piece);
  for (const std::int64_t start : {std::int64_t{0}, last / 2, last}) {
    read_unhashed(*this, start, std::as_writable_bytes(std::span(piece)));
    sample += piece;
  }
  return std::accumulate(sample.begin(), sample.end(), std::uint64_t{0}, hash_byte);
}

std::uint64_t TensorEntry::hash(std::int64_t matrix) const {
  if (bytes == 0 || matrix < 0 || matrix >= bytes / hasher->matrix_bytes())
    throw error(fmt::format("has no matrix {}", matrix));
  if (const auto known = supply && !hasher->has_seen(matrix) ? supply->hash(*this, matrix) : std::nullopt)
    return *known;
  const std::uint64_t of_bytes = hasher->finish(matrix, std::bind_front(&TensorEntry::read_bytes, this));
  return std::accumulate(dtype_name.begin(), dtype_name.end(), of_bytes, hash_byte);
}

TensorEntry TensorEntry::as_disk_table() const {
  if (supply) supply->keep(*this);
  TensorEntry table = *this;
  table.hasher = nullptr;
  return table;
}

void TensorEntry::prefetch_row(std::int64_t row) const {
  const std::int64_t row_bytes = bytes / rows_in(shape);
  if (supply) return supply->prefetch(*this, row * row_bytes, row_bytes);
  file->prefetch(offset + row * row_bytes, row_bytes);
}

void TensorEntry::start_hashing() {
  // A convolution's weight is [channels, 1, width], which is no stack of matrices.
  std::int64_t rows = shape.size() > 1 && shape.end()[-2] > 1 ? 1 : 0;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (__builtin_mul_overflow(rows, shape[axis], &rows))
      rows = 0;  // the shape of an unknown type is unchecked
  }
  const bool has_rows = rows > 0 && bytes > 0 && bytes % rows == 0;
  hasher = has_rows ? std::make_shared<ReadHasher>(shape.end()[-2], bytes / rows)
                    : std::make_shared<ReadHasher>(1, bytes);
}

void TensorEntry::check_type(std::initializer_list<std::string_view> known) const {
  if (std::ranges::count(known, dtype_name) > 0) return;
  throw error(fmt::format("has the type {}; Cleave reads {} there", dtype_name, fmt::join(known, ", ")));
}

void TensorEntry::check_shape(const Shape& implied) const {
  if (shape == implied) return;
  throw error(fmt::format("has the shape [{}], but config.json implies [{}]", fmt::join(shape, ", "),
                          fmt::join(implied, ", ")));
}

Error TensorEntry::error(std::string_view complaint) const {
  return Error("{} in {} {}", name, file->path().string(), complaint);
}

TensorEntries read_safetensors_header(const std::filesystem::path& path, bool may_end_early) {
  const auto file = std::make_shared<const InputFile>(path);
  const std::string text = read_header_text(*file);
  const Json header = parse_json(text, "the header of " + path.string());
  if (!header.is_object()) throw Error("the header of {} is not a JSON object", path.string());

  const std::int64_t start = kLengthBytes + std::ssize(text);
  TensorEntries tensors;
  for (const auto& [name, fields] : header.items()) {
    if (name == "__metadata__") continue;
    std::optional<TensorEntry> entry = parse_entry(fields);
    if (!entry) throw Error("{} has a malformed entry for {}: {:.200}", path.string(), name, fields.dump());
    entry->file = file;
    entry->name = name;
    entry->offset += start;
    tensors.emplace(name, std::move(*entry));
  }
  check_layout(*file, start, tensors, may_end_early);
  return tensors;
}

}  // namespace cleave::checkpoint
