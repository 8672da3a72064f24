#include <cstdio>
#include <cstdlib>

#include "cli/commands.hpp"

int main(int argc, char** argv) {
  using namespace cleave;
  try {
    const std::variant<cli::Arguments, int> parsed = cli::parse_arguments(argc, argv);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    const auto& arguments = std::get<cli::Arguments>(parsed);
    if (arguments.command == cli::Command::plan) {
      cli::print_plan(arguments);
    } else if (arguments.command == cli::Command::bench_serve) {
      cli::bench_serve(arguments.serve_bench, arguments.as_json);
    } else {
      return cli::run_command(arguments);
    }
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "error: %s\n", describe_failure(error).c_str()));
    return EXIT_FAILURE;
  }
}
