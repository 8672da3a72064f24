#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/token.hpp"
#include "bench/replay/workload.hpp"

namespace cleave::replay {

struct TokenRange {
  TokenId first = 0;
  TokenId last = 0;
};

struct RequestOptions {
  std::string model;
  std::string extra_body = "{}";  // a JSON object, merged into each request
  bool as_text = false;
  TokenRange token_ids;
};

/// Generates the body of each request to /v1/completions. A seed gives the same bodies on every platform.
class RequestWriter {
 public:
  RequestWriter(const RequestOptions& options, const WorkloadOptions& workload);

  std::string body(const Arrival& arrival, std::uint64_t index) const;
  /// A short request with both ends of the range of ids, which shares no prefix with the run's prompts.
  std::string warm_up_body() const;

 private:
  /// Each of `randoms` selects one token's word or id.
  std::string make_body(const std::vector<std::uint64_t>& randoms, int output_tokens) const;
  std::uint64_t id_count() const {
    return std::uint64_t{1} + options_.token_ids.last - options_.token_ids.first;
  }

  RequestOptions options_;
  double block_tokens_;
  std::uint64_t seed_;
  std::string shared_fields_;  // an object that lacks its opening brace
};

/// Throws an Error unless `text` suits `RequestOptions::extra_body`.
void check_extra_body(const std::string& text);

}  // namespace cleave::replay
