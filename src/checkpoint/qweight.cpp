#include "checkpoint/qweight.hpp"

#include <algorithm>
#include <array>
#include <future>
#include <type_traits>
#include <utility>

#include <fmt/format.h>

#include "base/byte_size.hpp"

// All three tensors are transposed, with the outputs along their rows:
//
//              AWQ                     GPTQ
//   qweight    [inputs, outputs / 8]   [inputs / 8, outputs]
//   qzeros     [groups, outputs / 8]   the same
//   scales     [groups, outputs]       the same
namespace cleave::checkpoint {
namespace {

constexpr int kNibblesPerWord = 8;

/// Where a word has each of its eight outputs, in bits.
using Shifts = std::array<int, kNibblesPerWord>;
constexpr Shifts kGptqShifts = {0, 4, 8, 12, 16, 20, 24, 28};
constexpr Shifts kAwqShifts = {0, 16, 4, 20, 8, 24, 12, 28};

/// A few outputs need a little of every stored row. So a tensor is read once, in strips of whole rows, and
/// stays in memory for as long as its matrix is being packed.
template <typename T>
class CachedRows {
 public:
  explicit CachedRows(const TensorEntry& entry)
      : width_(entry.shape[1]), strip_rows_(ceil_div(kMiB / 4, entry.bytes / entry.shape[0])) {
    for (std::int64_t first = 0; first < entry.shape[0]; first += strip_rows_) {
      const std::int64_t rows = std::min(strip_rows_, entry.shape[0] - first);
      strips_.push_back(std::async(std::launch::deferred, read, entry, first * width_, rows * width_));
    }
  }

  /// The start of every row. Threads that want other outputs begin at other strips, and so share the reading.
  std::vector<const T*> rows_for(std::int64_t first_output) const {
    const std::uint64_t start = random_bits(0, first_output) % strips_.size();
    for (std::size_t strip = start; strip < strips_.size(); ++strip) strips_[strip].wait();
    std::vector<const T*> rows;
    for (const auto& strip : strips_) {
      const std::vector<T>& values = strip.get();
      for (std::int64_t first = 0; first < std::ssize(values); first += width_)
        rows.push_back(&values[first]);
    }
    return rows;
  }

 private:
  static std::vector<T> read(const TensorEntry& entry, std::int64_t first, std::int64_t count) {
    std::vector<T> values(count);
    if constexpr (std::is_same_v<T, float>) {
      entry.read(first, values);
      check_finite(values, entry);
    } else {
      entry.read_bytes(first * std::int64_t{sizeof(T)}, std::as_writable_bytes(std::span(values)));
    }
    return values;
  }

  std::int64_t width_;
  std::int64_t strip_rows_;
  std::vector<std::shared_future<std::vector<T>>> strips_;
};

using CachedWords = CachedRows<std::uint32_t>;

std::vector<std::uint8_t> read_awq_codes(const CachedWords& qweight, const Region& region) {
  const std::vector<const std::uint32_t*> inputs = qweight.rows_for(region.first_row);
  const std::int64_t width = ceil_div(region.cols, 2);
  std::vector<std::uint8_t> bytes(region.rows * width);
  for (std::int64_t byte = 0; byte < width; ++byte) {
    const std::int64_t input = region.first_col + 2 * byte;
    const std::uint32_t* low = inputs[input];
    const std::uint32_t* high = inputs[std::min(input + 1, std::ssize(inputs) - 1)];
    for (std::int64_t row = 0; row < region.rows; ++row) {
      const auto output = static_cast<std::size_t>(region.first_row + row);
      const std::size_t word = output / kNibblesPerWord;
      const int shift = kAwqShifts[output % kNibblesPerWord];
      bytes[row * width + byte] = (low[word] >> shift & 0xF) | (high[word] >> shift & 0xF) << 4;
    }
  }
  return bytes;
}

std::vector<std::uint8_t> read_gptq_codes(const CachedWords& qweight, const Region& region) {
  const std::vector<const std::uint32_t*> words = qweight.rows_for(region.first_row);
  const std::int64_t width = ceil_div(region.cols, 2);
  std::vector<std::uint8_t> bytes(region.rows * width);
  for (std::int64_t byte = 0; byte < width; ++byte) {
    const std::int64_t input = region.first_col + 2 * byte;
    const std::uint32_t* outputs = words[input / kNibblesPerWord] + region.first_row;
    const std::int64_t shift = input % kNibblesPerWord * 4;
    for (std::int64_t row = 0; row < region.rows; ++row) bytes[row * width + byte] = outputs[row] >> shift;
  }
  return bytes;
}

/// `number(row, output)` reads one output's from the stored row of a group.
template <typename T, typename Number>
ScaleGrid transposed_grid(const TensorEntry& entry, std::int64_t group, Number number) {
  return {{1, group}, [stored = CachedRows<T>(entry), number](std::int64_t first_row, std::int64_t rows) {
            const std::vector<const T*> groups = stored.rows_for(first_row);
            std::vector<float> numbers;
            numbers.reserve(rows * groups.size());
            for (std::int64_t output = first_row; output < first_row + rows; ++output) {
              for (const T* row : groups) numbers.push_back(number(row, output));
            }
            return numbers;
          }};
}

ScaleGrid read_qzeros(const TensorEntry& entry, std::int64_t group, QweightFormat format) {
  // GPTQ's first format stores each zero point less one. GPTQModel subtracts from whole words, so a zero
  // borrows from its neighbour, and only adding to the whole word restores both.
  const std::uint32_t bias = format == QweightFormat::gptq ? 0x11111111 : 0;
  const Shifts shifts = format == QweightFormat::awq ? kAwqShifts : kGptqShifts;
  return transposed_grid<std::uint32_t>(entry, group, [=](const std::uint32_t* row, std::int64_t output) {
    const std::uint32_t word = row[output / kNibblesPerWord] + bias;
    return static_cast<float>(word >> shifts[output % kNibblesPerWord] & 0xF);
  });
}

void check_group_index(const TensorEntry& entry, std::int64_t group) {
  std::vector<float> groups(entry.shape[0]);
  entry.read(0, groups);
  if (std::ranges::count(groups, -1.0F) == std::ssize(groups)) return;  // compressed-tensors' "not set"
  for (std::int64_t input = 0; input < std::ssize(groups); ++input) {
    if (groups[input] == static_cast<float>(group > 0 ? input / group : 0)) continue;
    throw entry.error(
        fmt::format("puts input {} in group {}. It reorders the inputs, as GPTQ's act-order does, and Cleave "
                    "reads only groups of consecutive inputs",
                    input, groups[input]));
  }
}

}  // namespace

std::int64_t group_size_for(const QuantizationConfig& config, std::int64_t inputs, std::int64_t groups) {
  const auto found = std::ranges::find_if(config.int4_groups,
                                          [&](int group) { return count_blocks(inputs, group) == groups; });
  if (found != config.int4_groups.end()) return *found;
  return config.int4_groups.empty() ? 0 : *config.int4_groups.rbegin();
}

ReadCodes in_group_order(ReadCodes codes, const WeightParts& parts, std::int64_t inputs, std::int64_t group) {
  const TensorEntry* entry = parts.group_index.entry;
  if (entry == nullptr) return codes;
  entry->check_type({"I32", "I64"});
  entry->check_shape({inputs});
  return [check = std::async(std::launch::deferred, check_group_index, *entry, group).share(),
          codes = std::move(codes)](const Region& region) {
    check.get();
    return codes(region);
  };
}

StoredMatrix read_qweight(const WeightParts& parts, const Shape& shape, const QuantizationConfig& config) {
  if (config.qweight == QweightFormat::none)
    throw parts.codes.error("is AWQ's or GPTQ's, but config.json has neither as its quant_method");
  if (shape.size() > 2) throw parts.codes.error("is a stack, but AWQ and GPTQ store each expert by itself");
  const bool is_awq = config.qweight == QweightFormat::awq;
  const std::int64_t outputs = shape[0];
  const std::int64_t inputs = shape[1];
  const std::int64_t output_words = ceil_div(outputs, kNibblesPerWord);
  parts.codes.check_type({"I32"});
  parts.codes.check_shape(is_awq ? Shape{inputs, output_words}
                                 : Shape{ceil_div(inputs, kNibblesPerWord), outputs});

  const TensorEntry& scales = parts.require(parts.scales, "scales");
  const TensorEntry& zeros = parts.require(parts.zero_points, "zero points");
  const std::int64_t group = group_size_for(config, inputs, scales.shape.empty() ? 1 : scales.shape[0]);
  scales.check_type({"F32", "BF16", "F16"});
  scales.check_shape({count_blocks(inputs, group), outputs});
  zeros.check_type({"I32"});
  zeros.check_shape({count_blocks(inputs, group), output_words});

  ReadCodes codes = std::bind_front(is_awq ? read_awq_codes : read_gptq_codes, CachedWords(parts.codes));
  return assemble(shape, int4_encoding(group, /*has_zero_points=*/true, scales.dtype_name),
                  in_group_order(std::move(codes), parts, inputs, group),
                  transposed_grid<float>(scales, group,
                                         [](const float* row, std::int64_t output) { return row[output]; }),
                  read_qzeros(zeros, group, config.qweight));
}

}  // namespace cleave::checkpoint
