#include <cstdio>
#include <cstdlib>

#include "base/error.hpp"
#include "cli/commands.hpp"

int main(int argc, char** argv) {
  using namespace cleave;
  try {
    const std::variant<cli::Arguments, int> parsed = cli::parse_arguments(argc, argv);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    return cli::run_command(std::get<cli::Arguments>(parsed));
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "error: %s\n", describe_failure(error).c_str()));
    return EXIT_FAILURE;
  }
}
