#include "checkpoint/module_set.hpp"

#include <algorithm>

#include <fnmatch.h>

#include "base/error.hpp"

namespace cleave::checkpoint {
namespace {

std::string without_wrapper(std::string name) {
  for (const std::string_view wrapper : {"language_model.", "language_model\\."}) {
    if (const std::size_t at = name.find(wrapper); at != std::string::npos) name.erase(at, wrapper.size());
  }
  return name;
}

tokenizer::Pattern compile_expression(std::string_view source) {
  try {
    return tokenizer::regex_pattern(fmt::format("\\A(?:{})", source));
  } catch (const Error& error) {
    throw Error("quantization_config names modules by the regular expression {:.200}: {}", source,
                error.what());
  }
}

}  // namespace

ModuleSet::ModuleSet(std::span<const std::string> patterns) {
  constexpr std::string_view kExpression = "re:";
  for (const std::string& spelled : patterns) {
    const std::string pattern = without_wrapper(spelled);
    if (pattern.starts_with(kExpression)) {
      expressions_.push_back(compile_expression(pattern.substr(kExpression.size())));
    } else if (const std::size_t wildcard = pattern.find_first_of("*?["); wildcard != std::string::npos) {
      globs_.push_back({pattern, pattern.substr(0, wildcard)});
    } else {
      names_.insert(pattern.substr(0, pattern.find_last_not_of('.') + 1));
    }
  }
}

bool ModuleSet::contains(std::string module) const {
  module = without_wrapper(std::move(module));
  // A config may have 500 globs, and its model 70,000 matrices. The prefix spares nearly all the matching.
  const auto fits = [&](const Glob& glob) {
    return module.starts_with(glob.prefix) && fnmatch(glob.pattern.c_str(), module.c_str(), 0) == 0;
  };
  const auto matches = [&](const tokenizer::Pattern& expression) {
    tokenizer::Budget budget(module.size());
    return !expression(module, budget).empty();
  };
  return names_part_of(module) || std::ranges::any_of(globs_, fits) ||
         std::ranges::any_of(expressions_, matches);
}

bool ModuleSet::names_part_of(std::string_view module) const {
  if (names_.empty()) return false;
  const auto end_of_part = [&](std::size_t first) {
    return std::min(module.find('.', first), module.size());
  };
  for (std::size_t first = 0; first < module.size(); first = end_of_part(first) + 1) {
    for (std::size_t last = first; last < module.size(); last = end_of_part(last) + 1) {
      if (names_.contains(module.substr(first, end_of_part(last) - first))) return true;
    }
  }
  return false;
}

}  // namespace cleave::checkpoint
