#include <cstring>

#include "cpu/ops.hpp"

namespace cleave::cpu {
namespace {

using Places = std::span<const RouteTable::Place>;

void encode(const Workers& workers, const DispatchArgs& args, int token, Tensor out, Workspace& workspace) {
  const float* values = floats(args.rows, token);
  if (out.dtype != DType::int8) return workers.conversions(out.dtype).narrow(values, out.cols, out.data);
  if (args.hadamard) {
    auto* rotated = workspace.reserve<float>(out.cols);
    workers.kernels().hadamard(values, out.cols, rotated);
    values = rotated;
  }
  const float scale = workers.kernels().quantize(values, out.cols, reinterpret_cast<std::int8_t*>(out.data));
  std::memcpy(out.data + scale_offset(out.cols), &scale, sizeof scale);
}

}  // namespace

void dispatch(Workers& workers, const DispatchArgs& args) {
  workers.run({"dispatch", args.table.ranges()}, [&](int range, Workspace& workspace) {
    args.table.for_each_token(range, [&](int token, Places places) {
      for (const RouteTable::Place& place : places) {
        const DispatchTarget& target = args.targets[place.holder];
        target.row_of_route[place.route] = place.row;
        if (place.opens_row) encode(workers, args, token, target.rows.slice_rows(place.row, 1), workspace);
      }
    });
  });
}

void combine(Workers& workers, const CombineArgs& args) {
  workers.run({"combine", args.table.ranges()},
              [&](int range, Workspace& workspace) { combine_range(workers, args, range, workspace); });
}

void combine_range(const Workers& workers, const CombineArgs& args, int range, Workspace& workspace) {
  const RouteTable& table = args.table;
  const int first = table.first_token(range);
  const int end = table.first_token(range + 1);
  if (first == end) return;
  const int per_token = table.per_token();
  auto* rows = workspace.reserve<const std::byte*>(per_token + table.experts());
  int* next_route = reinterpret_cast<int*>(rows + per_token);
  table.find_first_routes(range, next_route);

  const int* expert = table.experts_from(first);
  const auto weighted_sum = workers.conversions(args.results[table.holder_of(*expert)].dtype).weighted_sum;
  for (int token = first; token < end; ++token) {
    for (int k = 0; k < per_token; ++k, ++expert)
      rows[k] = args.results[table.holder_of(*expert)].row(next_route[*expert]++);
    weighted_sum(rows, &args.weights[std::int64_t{token} * per_token], per_token, args.out.cols,
                 floats(args.out, token));
  }
}

}  // namespace cleave::cpu
