#pragma once

#include <cstdint>
#include <string>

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

/// Makes up the body of each request to /v1/completions. A seed gives the same ones everywhere.
class RequestWriter {
 public:
  RequestWriter(const RequestOptions& options, const WorkloadOptions& workload);

  std::string body(const Arrival& arrival, std::uint64_t index) const;
  /// A short request that holds both ends of the range of ids, and begins like no other.
  std::string warm_up_body() const;

 private:
  /// `picks` choose among the words or the ids.
  std::string wrap(const std::vector<std::uint64_t>& picks, int output_tokens) const;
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
