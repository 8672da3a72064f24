#include "base/log.hpp"

#include <memory>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

namespace cleave::inline base::log {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("cleave", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern("%H:%M:%S %^%l%$: %v");
    return made;
  }();
  return instance;
}

}  // namespace

void write(Level level, std::string_view line) {
  logger().log(level == Level::info ? spdlog::level::info : spdlog::level::warn, line);
}

}  // namespace cleave::inline base::log
