# Lowest layer first: a folder uses only those above it.
cleave_library(base fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads)
cleave_library(checkpoint/hub cleave_base CURL::libcurl OpenSSL::Crypto)
cleave_library(text/tokenizer cleave_base PkgConfig::pcre2 PkgConfig::utf8proc)
