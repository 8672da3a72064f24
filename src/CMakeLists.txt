# Lowest layer first: a folder uses only those above it.
cleave_library(base fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads)
