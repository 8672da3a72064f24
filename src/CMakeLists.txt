# Lowest layer first: a folder uses only those above it.
cleave_library(base fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads)
cleave_library(checkpoint/hub cleave_base CURL::libcurl OpenSSL::Crypto)
cleave_library(text/tokenizer cleave_base PkgConfig::pcre2 PkgConfig::utf8proc)
cleave_library(tensor cleave_base)
cleave_library(cpu cleave_tensor)
cleave_add_native_kernels(cleave_cpu)
cleave_library(server cleave_jinja cleave_tokenizer Boost::headers)
cleave_library(text/jinja cleave_base PkgConfig::utf8proc)
