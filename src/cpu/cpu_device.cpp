#include "cpu/cpu_device.hpp"

#include <array>

#include "base/error.hpp"
#include "cpu/packed_weight.hpp"
#include "cpu/paged_attention.hpp"
#include "cpu/products.hpp"
#include "cpu/route_rows.hpp"

namespace cleave::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(const InstructionSet& instruction_set, int threads)
      : workers_(*instruction_set.kernels, threads), name_(instruction_set.name) {}

  std::string name() const override { return name_; }
  void rest() override { workers_.rest(); }

  int threads_for(std::int64_t values) const override { return workers_.threads_for(values); }

  Buffer allocate(std::int64_t bytes) override { return map_private(bytes); }

  void upload(std::span<const float> values, Tensor out) override {
    expect(std::ssize(values) == std::int64_t{out.rows} * out.cols, "a value for each element");
    for (int row = 0; row < out.rows; ++row) {
      workers_.conversions(out.dtype).narrow(&values[std::int64_t{row} * out.cols], out.cols, out.row(row));
    }
  }

  void download(Tensor x, std::span<float> values) override {
    expect(std::ssize(values) == std::int64_t{x.rows} * x.cols, "room for each element");
    for (int row = 0; row < x.rows; ++row) {
      workers_.conversions(x.dtype).widen(x.row(row), x.cols, &values[std::int64_t{row} * x.cols]);
    }
  }

  std::unique_ptr<const Weight> pack(const StoredMatrix& matrix, std::span<const float> bias,
                                     WeightFormat format) override {
    return packer_.pack(matrix, bias, format);
  }

  void embed(const Weight& table, std::span<const TokenId> tokens, float scale, Tensor out) override {
    for_each_row(out, [&](int row) {
      expect(tokens[row] >= 0 && tokens[row] < table.outputs, "a token of the vocabulary");
      packed(table).kernels->unpack(packed(table).panels, tokens[row], scale, floats(out, row));
      if (packed(table).mixed) kernels().mix(floats(out, row), out.cols, floats(out, row));
    });
  }

  void linear(Tensor x, const Weight& weight, Tensor out) override {
    expect(x.cols == weight.inputs && out.cols == weight.outputs, "rows as wide as the weight");
    products_.linear(x, std::array{&packed(weight)}, out);
  }

  void linear_by_group(Tensor x, std::span<const std::unique_ptr<const Weight>> weights,
                       Tensor out) override {
    std::vector<const PackedWeight*> group(weights.size());
    std::ranges::transform(weights, group.begin(), [](const auto& weight) { return &packed(*weight); });
    products_.linear(x, group, out);
  }

  void rms_norm(Tensor x, Tensor gain, float epsilon, Tensor out) override {
    for_each_row(x, [&](int row) {
      for (int col = 0; col < x.cols; col += gain.cols) {
        kernels().rms_norm(floats(x, row) + col, floats(gain, 0), gain.cols, epsilon, floats(out, row) + col);
      }
    });
  }

  void clamp(Tensor x, float limit) override {
    for_each_row(x, [&](int row) {
      for (float& value : std::span(floats(x, row), x.cols)) value = std::clamp(value, -limit, limit);
    });
  }

  void rotate(Tensor heads, Tensor angles) override {
    for_each_row(heads, [&](int row) {
      for (int col = 0; col < heads.cols; col += angles.cols) {
        kernels().rotate(floats(heads, row) + col, floats(angles, row), angles.cols);
      }
    });
  }

  void add_scaled(Tensor x, float scale, Tensor sum) override {
    const auto add = workers_.conversions(x.dtype).add_scaled;
    for_each_row(x, [&](int row) { add(x.row(row), x.cols, scale, floats(sum, row)); });
  }

  void gather(Tensor x, std::span<const int> rows, Tensor out) override {
    const auto narrow = workers_.conversions(out.dtype).narrow;
    for_each_row(out, [&](int row) { narrow(floats(x, rows[row]), x.cols, out.row(row)); });
  }

  std::int64_t page_bytes(KvShape shape) const override { return cpu::page_bytes(kernels(), shape); }

  void store_kv(Tensor keys, Tensor values, const PagedKv& cache) override {
    cpu::store_kv(workers_, keys, values, cache);
  }

  void attention(const AttentionArgs& args) override { cpu::attention(workers_, args); }

  void dispatch(const DispatchArgs& args) override { cpu::dispatch(workers_, args); }
  void experts(std::span<const ExpertGroup> groups) override { products_.experts(groups); }
  void combine(const CombineArgs& args) override { cpu::combine(workers_, args); }

 private:
  const KernelTable& kernels() const { return workers_.kernels(); }

  template <typename Visit>
  void for_each_row(Tensor x, const Visit& visit) {
    workers_.for_each_row(x.rows, x.cols, [&](int row, Workspace&) { visit(row); });
  }

  Workers workers_;
  WeightPacker packer_{workers_};
  Products products_{workers_};
  std::string name_;
};

}  // namespace

std::unique_ptr<Device> make_device(const InstructionSet& instruction_set, int threads) {
  return std::make_unique<CpuDevice>(instruction_set, threads);
}

}  // namespace cleave::cpu
