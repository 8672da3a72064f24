#include "cuda/routing.hpp"

#include <algorithm>
#include <map>

#include "cuda/linear.hpp"

namespace cleave::cuda {
namespace {

struct GpuRoutes : Routes {
  const Route* on_gpu = nullptr;  // while they are pending
  int max_repeats = 1;            // of an expert among a token's routes, which only hash routing can have
};

template <typename T>
T* list_in(Scratch& scratch, DeviceMemory& memory, int count) {
  return reinterpret_cast<T*>(scratch.reshape(memory, count, sizeof(T) / sizeof(float)).data);
}

class GpuExpertTable final : public ExpertTable {
 public:
  GpuExpertTable(DeviceMemory& memory, Queue& queue, ExpertScratch& scratch, std::span<const Expert> experts,
                 DType result_type)
      : memory_(memory),
        queue_(queue),
        scratch_(scratch),
        experts_(static_cast<int>(experts.size())),
        result_type_(result_type) {
    std::map<ExpertForm, std::vector<ExpertRows>> by_form;
    for (int index = 0; index < experts_; ++index)
      by_form.try_emplace(ExpertForm::of(experts[index]), experts_).first->second[index] =
          rows_of(experts[index]);
    for (const auto& [form, rows] : by_form) {
      const std::span bytes = std::as_bytes(std::span(rows));
      const auto count =
          std::ranges::count_if(rows, [](const ExpertRows& each) { return each.up.data != nullptr; });
      sets_.push_back({form, static_cast<int>(count), memory.allocate(std::ssize(bytes))});
      queue.copy_in(bytes, sets_.back().rows.get());
    }
  }

  void run(Tensor rows, const Routes& pending, Tensor out) override {
    expect(pending.are_pending, "routes that are still on the GPU");
    const auto& routes = static_cast<const GpuRoutes&>(pending);
    const auto routes_to = [&](const ExpertSet& set) {
      return rows.rows * std::min(routes.per_token, set.experts * routes.max_repeats);
    };
    int all_routes = 0;
    for (const ExpertSet& set : sets_) all_routes += routes_to(set);
    const Tensor results = scratch_.results.reshape(memory_, all_routes, out.cols, result_type_);
    Term* const terms = list_in<Term>(scratch_.terms, memory_, rows.rows * routes.per_token);
    for (int first = 0; const ExpertSet& set : sets_) {
      run(set, rows, routes, results.slice_rows(first, routes_to(set)), terms);
      first += routes_to(set);
    }
    queue_.run(SumTerms{terms, routes.per_token, out});
  }

 private:
  /// The experts of one form. A shared expert that is wider than the rest has its own.
  struct ExpertSet {
    ExpertForm form;
    int experts = 0;
    Buffer rows;  // an ExpertRows for each expert of the layer
  };

  void run(const ExpertSet& set, Tensor rows, const GpuRoutes& routes, Tensor results, Term* terms) {
    const int max_experts = std::min(results.rows, set.experts);
    const MatmulKind kind = set.form.kind_for(results.rows, max_experts);
    // Each expert's last task may be short.
    const int tasks = max_experts + (results.rows - max_experts) / rows_at_once(kind);
    ExpertWork work = scratch_.lay_out(memory_, set.form, kind, rows.rows, results.rows);
    work.results = results;
    work.row_of_route = list_in<int>(scratch_.row_of_route, memory_, results.rows);
    work.ups = list_in<MatmulTask>(scratch_.tasks, memory_, 2 * tasks);
    work.downs = work.ups + tasks;
    const int task_rows = std::min(rows.rows * routes.max_repeats, rows_at_once(kind));
    if (can_skip_packing(rows, task_rows, set.form.up, kind)) {
      work.inputs = rows;
    } else {
      queue_.move_rows(rows, work.inputs, set.form.up.is_hadamard);
    }
    queue_.run(GroupRoutes{routes.on_gpu, rows.rows * routes.per_token, routes.per_token,
                           reinterpret_cast<const ExpertRows*>(set.rows.get()), experts_, rows_at_once(kind),
                           tasks, work, terms});
    multiply_experts(queue_, set.form, kind, work, tasks);
  }

  DeviceMemory& memory_;
  Queue& queue_;
  ExpertScratch& scratch_;
  int experts_;
  DType result_type_;
  std::vector<ExpertSet> sets_;
};

const float* floats_or_null(const std::optional<Tensor>& tensor) {
  return tensor ? reinterpret_cast<const float*>(tensor->data) : nullptr;
}

}  // namespace

std::shared_ptr<const Routes> choose_experts(Queue& queue, const ChoiceArgs& args) {
  const RouterSpec& spec = args.spec;
  if (spec.experts >= kMaxExperts || spec.routes_per_token() > kMaxRoutesPerToken) {
    throw Error("this model's tokens take {} of {} experts, and CUDA takes up to {} of {}; use --device cpu",
                spec.routes_per_token(), spec.experts, kMaxRoutesPerToken, kMaxExperts - 1);
  }
  const auto routes = std::make_shared<GpuRoutes>();
  routes->per_token = spec.routes_per_token();
  if (args.logits.rows == 0) return routes;

  const std::int64_t count = std::int64_t{args.logits.rows} * routes->per_token;
  const std::int64_t bytes = count * std::int64_t{sizeof(Route)};
  std::byte* const staged = queue.stage(bytes).data();
  auto* const on_gpu = reinterpret_cast<Route*>(queue.borrow(bytes));
  queue.run(ChooseExperts{spec, args.logits, floats_or_null(args.bias), floats_or_null(args.experts_of_token),
                          args.experts_of_token ? queue.send(args.tokens) : nullptr, on_gpu,
                          reinterpret_cast<Route*>(gpu_address_of(staged))});
  routes->on_gpu = on_gpu;
  routes->max_repeats = args.experts_of_token ? spec.top_k : 1;
  routes->are_pending = true;
  queue.on_finish([routes, arrived = std::span(reinterpret_cast<const Route*>(staged), count)] {
    for (const auto& [expert, weight] : arrived) {
      routes->experts.push_back(expert);
      routes->weights.push_back(weight);
    }
    routes->are_pending = false;
  });
  return routes;
}

std::unique_ptr<ExpertTable> make_expert_table(DeviceMemory& memory, Queue& queue, ExpertScratch& scratch,
                                               std::span<const Expert> experts, DType result_type) {
  return std::make_unique<GpuExpertTable>(memory, queue, scratch, experts, result_type);
}

}  // namespace cleave::cuda
