#include "cpu/route_rows.hpp"

#include <cstring>

namespace cleave::cpu {
namespace {

using Stops = std::span<const RouteTable::Stop>;

void encode(const Workers& workers, const DispatchArgs& args, int token, Tensor out, Workspace& workspace) {
  const float* values = floats(args.rows, token);
  if (out.dtype != DType::int8) return workers.conversions(out.dtype).narrow(values, out.cols, out.data);
  if (args.hadamard) {
    auto* hadamard = workspace.reserve<float>(out.cols);
    workers.kernels().mix(values, out.cols, hadamard);
    values = hadamard;
  }
  const float scale = workers.kernels().quantize(values, out.cols, reinterpret_cast<std::int8_t*>(out.data));
  std::memcpy(out.data + scale_offset(out.cols), &scale, sizeof scale);
}

}  // namespace

void dispatch(Workers& workers, const DispatchArgs& args) {
  workers.run(args.table.ranges(), [&](int range, Workspace& workspace) {
    args.table.walk(range, [&](int token, Stops stops) {
      for (const RouteTable::Stop& stop : stops) {
        const DispatchTarget& outbox = args.targets[stop.holder];
        outbox.row_of_route[stop.route] = stop.row;
        if (stop.opens_row) encode(workers, args, token, outbox.rows.slice_rows(stop.row, 1), workspace);
      }
    });
  });
}

void combine(Workers& workers, const CombineArgs& args) {
  workers.run(args.table.ranges(),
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
