# What a program that uses the library sees of it: its headers and its symbols.

set(include ${PROJECT_SOURCE_DIR}/include)
set(exports sh ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.sh ${include}
            $<IF:$<BOOL:${TRIGA_CORE_ONLY}>,some,all> ${CMAKE_NM})
add_test(NAME api/shared_exports COMMAND ${exports} -D $<TARGET_FILE:triga_shared>)
add_test(NAME api/static_exports COMMAND ${exports} $<TARGET_FILE:triga_static>)

find_program(TRIGA_CXX NAMES c++ g++ clang++)
set(headers sh ${CMAKE_CURRENT_SOURCE_DIR}/check_headers.sh ${include})
add_test(NAME api/headers_in_c COMMAND ${headers} ${CMAKE_C_COMPILER} c c11)
add_test(NAME api/headers_in_cxx COMMAND ${headers} ${TRIGA_CXX} c++ c++20)
set_tests_properties(api/headers_in_cxx PROPERTIES SKIP_RETURN_CODE 77)

add_test(NAME api/layers COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/check_layers.sh ${PROJECT_SOURCE_DIR})
