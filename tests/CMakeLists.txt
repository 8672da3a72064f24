find_package(GTest REQUIRED)
include(GoogleTest)

cleave_driver(hub cleave_hub)
cleave_driver(tokenizer cleave_tokenizer)
cleave_driver(grammar cleave_grammar)
cleave_driver(chat_template cleave_chat)
cleave_unit_test(reply cleave_reply)
cleave_unit_test(server cleave_server)
target_sources(server_test PRIVATE ../src/cli/conversation.cpp ../src/cli/prefill_bar.cpp)
cleave_unit_test(host cleave_host)
cleave_unit_test(base cleave_base)
cleave_unit_test(checkpoint cleave_checkpoint)
cleave_unit_test(sampling cleave_ranks)

cleave_suite(device cleave_tensor)
cleave_suite(channel cleave_transport)

# The kernels once more, over SIMDe, so that every machine tests them all. Lint sees the native copies.
cleave_unit_test(cpu cleave_cpu device_suite)
target_compile_definitions(cpu_test PRIVATE CLEAVE_HAS_EMULATED_KERNELS)
foreach(simd avx2 avxvnni avx512 avx512bf16 neondot)
  cleave_add_kernels(cpu_test emulated_${simd} ${simd} -O1 -Wno-psabi)
  target_include_directories(kernels_emulated_${simd} PRIVATE unit/cpu/emulation)
  set_target_properties(kernels_emulated_${simd} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()
cleave_unit_test(simulation cleave_control cleave_cpu)

find_package(rapidcheck REQUIRED)
cleave_unit_test(exchange cleave_cpu cleave_exchange rapidcheck)
cleave_unit_test(transport channel_suite)
cleave_unit_test(scheduler cleave_scheduler)
cleave_unit_test(control cleave_control)
cleave_unit_test(replay cleave_replay)

add_subdirectory(stand_in)
cleave_unit_test(gpu_step cleave_cpu cleave_ranks cleave_stand_in)
cleave_unit_test(cuda channel_suite cleave_cpu cleave_ranks cleave_stand_in device_suite)
target_compile_definitions(cuda_test PRIVATE CLEAVE_HAS_NVSHMEM)

# The same tests for a card. Without one they are skipped.
if(CLEAVE_CUDA)
  get_target_property(sources cuda_test SOURCES)
  add_executable(gpu_test ${sources})
  target_link_libraries(gpu_test PRIVATE GTest::gtest_main GTest::gmock channel_suite cleave_cpu cleave_cuda cleave_ranks
                                         device_suite)
  set_target_properties(gpu_test PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  gtest_discover_tests(gpu_test DISCOVERY_MODE PRE_TEST TEST_PREFIX Card. PROPERTIES TIMEOUT 300)
endif()
