#include "planning/hardware.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include <fmt/format.h>

#include "base/byte_size.hpp"
#include "base/error.hpp"
#include "base/strings.hpp"
#include "protocol/settings.hpp"

namespace cleave::planning {
namespace {

constexpr Roofline kUsualGpu{1000e9, 100};

std::int64_t parse_memory(std::string_view text) {
  const std::int64_t bytes = parse_byte_size(text);
  if (bytes < kMiB)
    throw Error("'{}' is only {}; give each machine's memory with its unit, as in 64G,64G", text,
                format_byte_size(bytes));
  return bytes;
}

double parse_teraflops(std::string_view text) {
  const double teraflops = parse_number<double>(text).value_or(0);
  if (teraflops >= 1e-6 && teraflops <= 1e9) return teraflops;
  throw Error("'{}' is not a number of TFLOPS", text);
}

/// Removes the "4x" from "4x64G".
int take_count(std::string_view& text) {
  const std::size_t digits = text.find_first_not_of("0123456789");
  if (digits == std::string_view::npos || text[digits] != 'x') return 1;
  const int count = parse_number<int>(text.substr(0, digits)).value_or(0);
  if (count < 1 || count > protocol::kMaxRanksPerRole)
    throw Error("the count in '{}' is not from 1 to {}", text, protocol::kMaxRanksPerRole);
  text.remove_prefix(digits + 1);
  return count;
}

/// The figures after a machine's memory, each of which is read once.
class Figures {
 public:
  explicit Figures(std::string_view text) {
    for (const auto part : text | std::views::split(':') | std::views::drop(1)) {
      const std::string_view figure(part.begin(), part.end());
      const std::size_t cut = figure.find('=');
      if (cut == std::string_view::npos) throw Error("'{}' is not a figure such as tflops=2", figure);
      values_[std::string(figure.substr(0, cut))] = figure.substr(cut + 1);
    }
  }

  Roofline take_roofline(const std::string& prefix, Roofline roofline) {
    if (const auto figure = values_.extract(prefix + "bandwidth"))
      roofline.bytes_per_second = parse_bandwidth(figure.mapped());
    if (const auto figure = values_.extract(prefix + "tflops"))
      roofline.teraflops = parse_teraflops(figure.mapped());
    return roofline;
  }

  void take_gpus(Machine& machine) {
    const auto figure = values_.extract("gpu");
    if (!figure) return;
    machine.gpus = take_count(figure.mapped());
    const Roofline roofline = take_roofline("gpu-", kUsualGpu);
    machine.gpu = {parse_memory(figure.mapped()), roofline, roofline};
  }

  void refuse_the_rest() const {
    if (values_.empty()) return;
    throw Error(
        "'{}' is not one of bandwidth, tflops, expert-bandwidth, expert-tflops and gpu, or with a gpu, of "
        "gpu-bandwidth and gpu-tflops",
        values_.begin()->first);
  }

 private:
  std::map<std::string, std::string_view> values_;
};

}  // namespace

double parse_bandwidth(std::string_view text) {
  if (text.ends_with("/s")) text.remove_suffix(2);
  if (!text.ends_with("bit")) return static_cast<double>(parse_byte_size(text));
  return static_cast<double>(parse_byte_size(std::string(text.substr(0, text.size() - 3)) + "B")) / 8;
}

std::vector<Machine> parse_machines(std::string_view text, const Roofline& usual) {
  const int count = take_count(text);
  Machine machine{{parse_memory(text.substr(0, text.find(':')))}};
  Figures figures(text);
  machine.cpu.attention = figures.take_roofline("", usual);
  machine.cpu.experts = figures.take_roofline("expert-", machine.cpu.attention);
  figures.take_gpus(machine);
  figures.refuse_the_rest();
  return std::vector(count, machine);
}

std::string spell_machine(const Processor& cpu) {
  const auto spell = [](const char* prefix, const Roofline& roofline) {
    return fmt::format(":{0}bandwidth={1:.2f}GB:{0}tflops={2:.3g}", prefix,
                       std::max(roofline.bytes_per_second / 1e9, 0.01), roofline.teraflops);
  };
  return fmt::format("{}M{}{}", cpu.memory_bytes / kMiB, spell("", cpu.attention),
                     spell("expert-", cpu.experts));
}

}  // namespace cleave::planning
