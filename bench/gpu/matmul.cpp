#include "base/error.hpp"
#include "bench.hpp"

namespace cleave::gpu_bench {
namespace {

struct Matmul {
  const char* name;
  WeightFormat format;
  int outputs, inputs;  // of a group
  int groups = 1;
};

void time_matmul(Bench& bench, const Matmul& matmul) {
  Device& device = bench.device;
  const StoredMatrix matrix = random_matrix(matmul.format.encoding, matmul.outputs, matmul.inputs);
  const auto weight_bytes = static_cast<double>(matmul.groups * packed_bytes(matrix, matmul.format));
  const int sets = bench.sets_for(weight_bytes);
  std::vector<std::unique_ptr<const Weight>> weights;
  for (const int rows : bench.shapes.matmul_rows) {
    const std::string name = fmt::format("linear/{}/{}", matmul.name, rows);
    if (!bench.wants(name)) continue;
    while (std::ssize(weights) < std::int64_t{sets} * matmul.groups)
      weights.push_back(device.pack(matrix, {}, matmul.format));
    const Scratch x = random_rows(device, rows, matmul.groups * matmul.inputs);
    Scratch out;
    out.reshape(device, rows, matmul.groups * matmul.outputs);
    const Work work{weight_bytes + 1.0 * rows * sizeof(float) * (x.cols + out.cols),
                    2.0 * rows * out.cols * matmul.inputs};
    bench.report(name, work, bench.time(sets, [&](int set) {
      if (matmul.groups == 1) return device.linear(x, *weights[set], out);
      device.linear_by_group(x, std::span(weights).subspan(std::int64_t{set} * matmul.groups, matmul.groups),
                             out);
    }));
  }
}

}  // namespace

void time_matmuls(Bench& bench) {
  constexpr WeightFormat kFloat8{WeightEncoding::float8, /*exact=*/false};
  constexpr WeightFormat kBfloat16{WeightEncoding::bfloat16, /*exact=*/false};
  const Shapes& v4 = bench.shapes;
  const int head_cols = v4.heads * v4.head_dim;
  for (const Matmul& matmul : std::initializer_list<Matmul>{
           {"wq_a", kFloat8, v4.lora_rank, v4.hidden},
           {"wq_b", kFloat8, head_cols, v4.lora_rank},
           {"wkv", kFloat8, v4.head_dim, v4.hidden},
           {"wo_a", kFloat8, v4.lora_rank, head_cols / v4.output_groups, v4.output_groups},
           {"wo_b", kFloat8, v4.hidden, v4.output_groups * v4.lora_rank},
           {"indexer_wq_b", kFloat8, v4.heads * v4.index_head_dim, v4.lora_rank},
           {"compressor", kBfloat16, 2 * v4.head_dim, v4.hidden},
           {"gate", {WeightEncoding::bfloat16, /*exact=*/true}, v4.experts, v4.hidden},
           {"head", kBfloat16, v4.vocabulary, v4.hidden},
       }) {
    time_matmul(bench, matmul);
  }
}

}  // namespace cleave::gpu_bench
