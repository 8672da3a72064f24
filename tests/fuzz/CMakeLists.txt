add_library(fuzz_support STATIC json_mutation.cpp mutator.cpp target.cpp)
target_include_directories(fuzz_support PUBLIC .. ../unit)
target_link_libraries(fuzz_support PUBLIC cleave_base)

# Both are always built, so that lint sees both.
foreach(engine libfuzzer seeded)
  add_library(fuzz_${engine} OBJECT ${engine}_main.cpp)
  target_link_libraries(fuzz_${engine} PUBLIC fuzz_support)
endforeach()

# Builds targets/<name>.cpp as <name>_fuzzer: with libFuzzer, or else as a test of so many seeded inputs.
function(cleave_fuzzer name inputs)
  add_executable(${name}_fuzzer targets/${name}.cpp)
  target_link_libraries(${name}_fuzzer PRIVATE ${ARGN})
  if(CLEAVE_LIBFUZZER)
    target_link_libraries(${name}_fuzzer PRIVATE fuzz_libfuzzer -fsanitize=fuzzer)
  else()
    target_link_libraries(${name}_fuzzer PRIVATE fuzz_seeded)
    add_test(NAME Fuzz.${name} COMMAND ${name}_fuzzer ${inputs})
    set_tests_properties(Fuzz.${name} PROPERTIES TIMEOUT 300)
  endif()
endfunction()

cleave_fuzzer(grammar 1000 cleave_grammar)
cleave_fuzzer(safetensors 4000 cleave_checkpoint)
cleave_fuzzer(template 10000 cleave_jinja)
cleave_fuzzer(tiktoken 2000 cleave_tokenizer)
cleave_fuzzer(tokenizer 4000 cleave_tokenizer)
if(CLEAVE_LIBFUZZER)
  # The whole library would bring every model with it.
  cleave_fuzzer(wire 0 cleave_exchange Boost::headers)
  foreach(source host/host_link protocol/message_checks protocol/codec)
    target_sources(wire_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/src/${source}.cpp)
  endforeach()
  # A unity file would lie under tests/, which unguided.txt leaves without coverage.
  set_target_properties(wire_fuzzer PROPERTIES UNITY_BUILD OFF)
else()
  cleave_fuzzer(wire 50000 cleave_host)
endif()
