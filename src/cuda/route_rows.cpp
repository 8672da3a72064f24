#include "cuda/route_rows.hpp"

#include <cstring>

namespace cleave::cuda {
namespace {

template <typename Visit>
void for_each_route(const RouteTable& table, const Visit& visit) {
  for (int range = 0; range < table.ranges(); ++range) {
    table.for_each_token(range, [&](int token, std::span<const RouteTable::Place> places) {
      for (const RouteTable::Place& place : places) visit(token, place);
    });
  }
}

}  // namespace

void Dispatcher::await_routes(Tensor rows, DType dtype, bool hadamard) {
  if (!queue_.windows().empty() && rows.rows * row_bytes(dtype, rows.cols) <= kMaxFetchedBytes) {
    if (!pinned_) pinned_ = allocate_pinned(kMaxFetchedBytes);
    queue_.move_rows(rows, Tensor::contiguous(gpu_address_of(pinned_.get()), dtype, rows.rows, rows.cols),
                     hadamard && dtype == DType::int8);
    fetched_ = {rows, Tensor::contiguous(pinned_.get(), dtype, rows.rows, rows.cols), queue_.operations()};
  }
  queue_.finish();
}

void Dispatcher::dispatch(const DispatchArgs& args) {
  const bool is_fetched = fetched_.operations == queue_.operations() && fetched_.source == args.rows;
  bool uses_windows = false;
  std::vector<Move> moves;
  for_each_route(args.table, [&](int token, const RouteTable::Place& place) {
    const DispatchTarget& target = args.targets[place.holder];
    target.row_of_route[place.route] = place.row;
    if (!place.opens_row) return;
    std::byte* const in_window = queue_.windows().host_address_of(target.rows.row(place.row));
    if (in_window != nullptr && is_fetched && target.rows.dtype == fetched_.copy.dtype) {
      std::memcpy(in_window, fetched_.copy.row(token), fetched_.copy.stride_bytes);
      return;
    }
    uses_windows |= in_window != nullptr;
    moves.push_back({row_at(args.rows, token), row_at(target.rows, place.row)});
  });
  if (moves.empty()) return;
  queue_.move_rows(moves, args.rows.cols, args.hadamard && moves.front().to.dtype == DType::int8);
  if (!uses_windows) queue_.spare_windows();
}

void combine(Queue& queue, const CombineArgs& args) {
  std::vector<Term> terms;
  for_each_route(args.table, [&](int /*token*/, const RouteTable::Place& place) {
    terms.push_back({row_at(args.results[place.holder], place.route), args.weights[terms.size()]});
  });
  queue.run(SumTerms{queue.send(terms), args.table.per_token(), args.out});
}

}  // namespace cleave::cuda
