find_package(GTest REQUIRED)
include(GoogleTest)

cleave_driver(hub cleave_hub)
cleave_driver(tokenizer cleave_tokenizer)
cleave_driver(chat_template cleave_jinja)
cleave_unit_test(server cleave_server)
target_sources(server_test PRIVATE ../src/cli/conversation.cpp)
