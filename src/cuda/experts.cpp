#include "cuda/experts.hpp"

#include <algorithm>
#include <bit>
#include <unordered_map>

namespace cleave::cuda {
namespace {

int capacity_for(std::size_t count) {
  return static_cast<int>(count <= ExpertRunner::kMaxPaddedRoutes ? std::bit_ceil(count) : count);
}

/// The routes of one expert, from neighbouring groups.
struct ExpertRun {
  const Expert* expert = nullptr;
  int first = 0;
  int end = 0;
};

std::vector<ExpertRun> runs_of(std::span<const ExpertGroup> groups) {
  std::vector<ExpertRun> runs;
  for (int end = 0; const ExpertGroup& group : groups) {
    if (runs.empty() || runs.back().expert != group.expert) runs.push_back({group.expert, end});
    runs.back().end = end += group.out.rows;
  }
  return runs;
}

}  // namespace

ExpertWork ExpertScratch::lay_out(DeviceMemory& memory, const ExpertForm& form, MatmulKind kind, int rows,
                                  int routes) {
  return {inputs.reshape(memory, rows, form.up.padded_inputs(), form.up.type_for(kind)),
          intermediates.reshape(memory, routes, form.down.padded_inputs(), form.down.type_for(kind))};
}

void ExpertRunner::run(std::span<const ExpertGroup> groups) {
  std::vector<ExpertGroup> batch;
  int routes = 0;
  for (ExpertGroup rest : groups) {
    expect(rest.out.rows == std::ssize(rest.row_of_route), "an output row for each route");
    while (rest.out.rows > 0) {
      if (routes == kMaxBatchRoutes ||
          (routes > 0 && ExpertForm::of(*rest.expert) != ExpertForm::of(*batch.front().expert)))
        run_batch(std::exchange(batch, {}), std::exchange(routes, 0));
      const int count = std::min(rest.out.rows, kMaxBatchRoutes - routes);
      batch.push_back(
          {rest.expert, rest.rows, rest.row_of_route.first(count), rest.out.slice_rows(0, count)});
      routes += count;
      rest.row_of_route = rest.row_of_route.subspan(count);
      rest.out = rest.out.slice_rows(count, rest.out.rows - count);
    }
  }
  if (routes == 0) return;
  run_batch(batch, routes);
  queue_.submit();  // to run while other rows are away
}

void ExpertRunner::run_batch(std::span<const ExpertGroup> groups, int routes) {
  queue_.finish_if_full();
  const ExpertForm form = ExpertForm::of(*groups.front().expert);
  const std::vector<ExpertRun> runs = runs_of(groups);
  const MatmulKind kind = form.kind_for(routes, static_cast<int>(runs.size()));
  const int capacity = capacity_for(routes);
  ExpertWork work = scratch_.lay_out(memory_, form, kind, capacity, capacity);
  work.results = scratch_.results.reshape(memory_, capacity, form.outputs);

  // A row may come over the bus, so it is fetched once for all its routes.
  std::vector<Move> moves_in(capacity);
  std::vector<Move> moves_out(capacity);
  std::vector<int> row_of_route(capacity);
  std::unordered_map<const std::byte*, int> input_of_row;
  for (int route = 0; const ExpertGroup& group : groups) {
    for (int index = 0; index < group.out.rows; ++index, ++route) {
      std::byte* const row = group.rows.row(group.row_of_route[index]);
      const int input = row_of_route[route] =
          input_of_row.try_emplace(row, input_of_row.size()).first->second;
      moves_in[input] = {{row, group.rows.dtype}, row_at(work.inputs, input)};
      moves_out[route] = {row_at(work.results, route), row_at(group.out, index)};
    }
  }
  work.row_of_route = queue_.send(row_of_route);

  std::vector<MatmulTask> ups;
  std::vector<MatmulTask> downs;
  for (const auto& [expert, start, end] : runs) {
    for (int first = start; first < end; first += rows_at_once(kind)) {
      const int count = std::min(end - first, rows_at_once(kind));
      ups.push_back(work.up_task(rows_of(*expert), first, count));
      downs.push_back(work.down_task(rows_of(*expert), first, count));
    }
  }
  const int tasks = capacity_for(ups.size());
  ups.resize(tasks);
  downs.resize(tasks);
  work.ups = queue_.send(ups);
  work.downs = queue_.send(downs);

  queue_.run(
      MoveRows{capacity, form.up.inputs, work.inputs.cols, form.up.is_hadamard, queue_.send(moves_in)});
  multiply_experts(queue_, form, kind, work, tasks);
  queue_.move_rows(moves_out, form.outputs);
}

}  // namespace cleave::cuda
