#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "text/jinja/value.hpp"

namespace cleave::chat::deepseek {

/// The literals that a Python module assigns to names at its top level. Nothing is executed.
class PythonConstants {
 public:
  /// Throws an Error that gives the line if a string or a bracket is left open.
  explicit PythonConstants(std::string_view source);

  bool contains(std::string_view name) const { return assignments_.contains(name); }
  /// A string, or a dict of such values. Throws an Error if the name is missing or stands for anything else.
  jinja::Value at(std::string_view name) const;

 private:
  struct Assignment {
    int line;
    std::string source;  // from its operator on
  };

  std::map<std::string, Assignment, std::less<>> assignments_;
};

}  // namespace cleave::chat::deepseek
