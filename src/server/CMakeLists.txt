# Lowest layer first, as in the folder above. An API is a folder like openai, and rows in routes.cpp.
cleave_library(http cleave_base Boost::headers)
target_link_libraries(cleave_http PRIVATE Boost::url)
if(CLEAVE_SANITIZE MATCHES thread)
  # g++ warns that it cannot check Asio's fences. Asio hands its work over under a mutex, which it can.
  target_compile_options(cleave_http PUBLIC $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
cleave_library(monitor cleave_engine cleave_http PkgConfig::prometheus)
cleave_embed_page(monitor/status_page.cpp monitor/page/status.html)
cleave_library(core cleave_chat cleave_grammar cleave_monitor cleave_tokenizer)
cleave_library(openai cleave_core)
cleave_library(responses cleave_core)
cleave_library(anthropic cleave_core)
cleave_library(. cleave_anthropic cleave_openai cleave_responses)
