#pragma once

#include <cstdint>
#include <ctime>
#include <mutex>
#include <random>
#include <set>
#include <string>

#include "server/core/completions.hpp"
#include "server/core/response_store.hpp"
#include "server/monitor/monitor.hpp"

namespace cleave::core {

/// What the handlers of every API work with. Thread-safe.
class Service {
 public:
  /// `seed` makes the seeds of requests that have none.
  Service(ServedModel model, Engine& engine, const CompletionLimits& limits, std::uint64_t seed,
          bool logs_requests);

  const ServedModel& model() const { return model_; }
  const Engine& engine() const { return engine_; }
  const CompletionLimits& limits() const { return completions_.limits(); }
  std::int64_t start_time() const { return start_time_; }
  monitor::Monitor& monitor() { return monitor_; }
  ResponseStore& responses() { return responses_; }
  Completions& completions() { return completions_; }

  ApiError not_ready() const;
  /// Throws a 404 unless `name` is the model's.
  void require_model(const std::string& name, std::string_view param) const;
  /// The model's name that the path ends with, or a 404.
  std::string model_name_in(const Call& call) const;
  /// A request with the server's limits and the model's defaults. The engine must be taking requests.
  CompletionRequest new_request(const Call& call, const FieldNames& names);
  /// Warns once of each field that nothing has read.
  void log_unknown(const Fields& fields);

 private:
  const ServedModel model_;
  const Engine& engine_;
  std::int64_t start_time_ = std::time(nullptr);
  std::mutex seeds_mutex_;
  std::mt19937_64 seeds_;
  std::mutex logged_mutex_;
  std::set<std::string> logged_fields_;
  monitor::Monitor monitor_;
  ResponseStore responses_;
  Completions completions_;
};

}  // namespace cleave::core
