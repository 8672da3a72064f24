#include "checkpoint/safetensors_file.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include <nlohmann/json.hpp>

namespace cleave {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::int64_t kLengthBytes = 8;
constexpr std::uint64_t kLargestHeaderBytes = 100'000'000;  // the format's own limit

std::optional<DType> dtype_of(std::string_view name) {
  if (name == "F32") return DType::float32;
  if (name == "BF16") return DType::bfloat16;
  if (name == "F16") return DType::float16;
  return std::nullopt;
}

std::string read_header_text(const InputFile& file) {
  const std::string name = file.path().string();
  refuse_lfs_pointer(file);
  if (file.size() < kLengthBytes) throw Error("{} is cut short: it has only {} bytes", name, file.size());
  std::uint64_t length = 0;
  file.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kLargestHeaderBytes) {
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
  entry.dtype = dtype_of(entry.dtype_name);
  entry.bytes = range->back() - range->front();
  if (entry.bytes < 0) return {};
  if (entry.dtype) {
    std::int64_t bytes = size_of(*entry.dtype);
    const auto overflows = [&](std::int64_t extent) { return __builtin_mul_overflow(bytes, extent, &bytes); };
    if (std::ranges::any_of(entry.shape, overflows) || bytes != entry.bytes) return {};
  }
  return entry;
}

}  // namespace

void TensorEntry::read(std::int64_t first, std::span<float> out) const {
  constexpr std::size_t kValuesPerRead = 32768;
  const DType type = dtype.value_or(DType::int8);  // which widen() refuses
  std::array<std::byte, kValuesPerRead * sizeof(float)> buffer;
  for (std::size_t done = 0; done < out.size(); done += kValuesPerRead) {
    const std::span<float> part = out.subspan(done, std::min(kValuesPerRead, out.size() - done));
    file->read_at(offset + (first + done) * size_of(type),
                  std::span(buffer).first(part.size() * size_of(type)));
    widen(type, buffer.data(), part);
  }
}

std::map<std::string, TensorEntry> read_safetensors_header(const std::filesystem::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  const std::string text = read_header_text(*file);
  const Json header = parse_json(text, "the header of " + path.string());
  if (!header.is_object()) throw Error("the header of {} is not a JSON object", path.string());

  std::map<std::string, TensorEntry> tensors;
  std::int64_t end = 0;
  for (const auto& [name, fields] : header.items()) {
    if (name == "__metadata__") continue;
    std::optional<TensorEntry> entry = parse_entry(fields);
    if (!entry) throw Error("{} has a malformed entry for {}: {:.200}", path.string(), name, fields.dump());
    entry->file = file;
    entry->offset += kLengthBytes + std::ssize(text);
    end = std::max(end, entry->offset + entry->bytes);
    tensors.emplace(name, std::move(*entry));
  }
  if (end > file->size()) {
    throw Error("{} is cut short: it has {} bytes, and its tensors need {}; download it again", path.string(),
                file->size(), end);
  }
  return tensors;
}

}  // namespace cleave
