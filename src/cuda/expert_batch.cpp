#include "cuda/expert_batch.hpp"

#include "cuda/linear.hpp"

namespace cleave::cuda {

MatmulKind ExpertForm::kind_for(int routes, int experts) const {
  if (up.is_exact() || down.is_exact()) return MatmulKind::exact;
  // An expert with more rows than a block takes is read again, so there is room to spare.
  if (routes <= experts * rows_at_once(MatmulKind::few_rows) / 2) return MatmulKind::few_rows;
  return routes <= experts * rows_at_once(MatmulKind::some_rows) * 2 / 3 ? MatmulKind::some_rows
                                                                         : MatmulKind::many_rows;
}

void multiply_experts(Queue& queue, const ExpertForm& form, MatmulKind kind, const ExpertWork& work,
                      int tasks) {
  const auto multiply = [&](const MatmulTask* list, int weight_rows, int inputs) {
    queue.run(GroupedMatmul{
        kind, choose_splits(kind, rows_at_once(kind) / 2, std::int64_t{tasks} * weight_rows, inputs),
        weight_rows, rows_at_once(kind), form.limit, tasks, list});
  };
  multiply(work.ups, 2 * work.intermediates.cols, form.up.inputs);
  if (form.down.is_hadamard)
    queue.move_rows(work.intermediates.slice_cols(0, form.down.inputs), work.intermediates, true);
  multiply(work.downs, form.outputs, form.down.inputs);
}

}  // namespace cleave::cuda
