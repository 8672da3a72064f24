find_package(GTest REQUIRED)
include(GoogleTest)

cleave_driver(hub cleave_hub)
cleave_driver(tokenizer cleave_tokenizer)
