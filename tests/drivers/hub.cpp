// hub_driver [MODEL] [--revision REVISION] [--no-weights] prints the model's name and path, one a line.

#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "checkpoint/hub/locate.hpp"

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  std::optional<std::string> model;
  cleave::hub::LocateOptions options;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == "--no-weights") {
      options.need_weights = false;
    } else if (arguments[i] == "--revision" && i + 1 < arguments.size()) {
      options.revision = arguments[++i];
    } else {
      model = arguments[i];
    }
  }
  try {
    const auto found =
        model ? cleave::hub::locate_model(*model, options) : cleave::hub::locate_quick_start_model(options);
    std::printf("%s\n%s\n", found.name.c_str(), found.path.c_str());
    return 0;
  } catch (const cleave::Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
