#include "text/tokenizer/pattern.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.hpp"
#include "base/utf8.hpp"
#include "text/tokenizer/regex_dialect.hpp"

namespace cleave::tokenizer {
namespace {

template <typename T>
std::unique_ptr<T, void (*)(T*)> own(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

std::string pcre2_message(int status) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(status, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

std::shared_ptr<const pcre2_code> compile(const std::string& source) {
  const auto context = own(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  // In Oniguruma, ^ and $ always match at a line feed.
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int status = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &status,
                                   &offset, context.get());
  if (code == nullptr) throw Error("{}", pcre2_message(status));
  // On a host that forbids executable memory this fails, and PCRE2 interprets the pattern.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return own(code, pcre2_code_free);
}

/// PCRE2's match limit: enough to backtrack over the whole text many times, but not for an exponential regex.
std::uint32_t match_limit(std::string_view text) {
  return std::min<std::uint64_t>(10'000'000 + (64 * text.size()), UINT32_MAX);
}

int stop_if_out_of_time(pcre2_callout_block* /*place*/, void* budget) {
  return static_cast<Budget*>(budget)->is_out_of_time() ? PCRE2_ERROR_CALLOUT : 0;
}

std::vector<Match> find_all(const pcre2_code& code, std::string_view text, Budget& budget) {
  constexpr std::uint32_t kMaxHeapKibibytes = (256 << 10) / kLimitDivisor;
  const auto data = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(context.get(), match_limit(text));
  pcre2_set_heap_limit(context.get(), kMaxHeapKibibytes);
  pcre2_set_callout(context.get(), stop_if_out_of_time, &budget);
  const auto search = [&](std::size_t from, std::uint32_t options) {
    // Checking the UTF-8 of the remaining text at each match would be quadratic.
    return pcre2_match(&code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                       options | PCRE2_NO_UTF_CHECK, data.get(), context.get());
  };

  std::vector<Match> matches;
  for (std::size_t from = 0; !text.empty();) {
    int status = search(from, 0);
    // The JIT's stack is small and fixed; the interpreter's grows on the heap.
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(from, PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status == PCRE2_ERROR_CALLOUT) budget.check_time();
    if (status < 0) throw Error("the tokenizer's regex fails on this text: {}", pcre2_message(status));
    const PCRE2_SIZE* found = pcre2_get_ovector_pointer(data.get());
    if (matches.empty() || found[1] != matches.back().end) {
      matches.push_back({found[0], found[1]});
      from = found[1];
    } else if (from < text.size()) {
      from += first_character(text.substr(from)).size;  // An empty match right after another does not count.
    } else {
      break;
    }
  }
  return matches;
}

}  // namespace

Pattern literal_pattern(std::string_view literal) {
  expect(!literal.empty(), "a literal pattern is not empty");
  return [wanted = std::string(literal)](std::string_view text, Budget&) {
    std::vector<Match> matches;
    std::size_t from = 0;
    // Unlike std::string's search, this takes linear time on any input.
    while (const void* found =
               ::memmem(text.data() + from, text.size() - from, wanted.data(), wanted.size())) {
      const std::size_t begin = static_cast<const char*>(found) - text.data();
      from = begin + wanted.size();
      matches.push_back({begin, from});
    }
    return matches;
  };
}

Pattern character_pattern(bool (*matches)(char32_t)) {
  return [matches](std::string_view text, Budget&) {
    std::vector<Match> found;
    for (std::size_t at = 0; at < text.size();) {
      const auto [code, size] = first_character(text.substr(at));
      if (matches(code)) found.push_back({at, at + size});
      at += size;
    }
    return found;
  };
}

Pattern regex_pattern(std::string_view source) {
  return [code = compile(oniguruma_to_pcre2(source))](std::string_view text, Budget& budget) {
    return find_all(*code, text, budget);
  };
}

Pattern read_pattern(const Field& field) {
  if (const Field literal = field["String"]; literal.is_set()) {
    return literal.text().empty() ? regex_pattern("") : literal_pattern(literal.text());
  }
  const Field regex = field["Regex"];
  const std::string_view source = regex.text();
  try {
    return regex_pattern(source);
  } catch (const Error& error) {
    regex.reject(fmt::format("cannot be compiled: {}", error.what()));
  }
}

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view replacement,
                        Budget& budget) {
  std::string replaced;
  std::size_t done = 0;
  for (const auto [begin, end] : pattern(text, budget)) {
    budget.grow(end - begin, replacement.size());
    replaced.append(text.substr(done, begin - done)).append(replacement);
    done = end;
  }
  replaced += text.substr(done);
  return replaced;
}

}  // namespace cleave::tokenizer
