#pragma once

#include <string>

#include <CLI/CLI.hpp>

namespace cleave::cli {

/// What is wrong with the command line that `program` failed to parse, what was probably meant, and which
/// help to read.
std::string describe_usage_error(const CLI::App& program, const CLI::ParseError& error);

}  // namespace cleave::cli
