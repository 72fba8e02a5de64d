# Runs COMMAND, which must succeed and print what the regular expression in the file EXPECTED matches.

execute_process(COMMAND ${COMMAND} RESULT_VARIABLE status OUTPUT_VARIABLE output)
file(READ ${EXPECTED} pattern)
if(NOT status EQUAL 0 OR NOT output MATCHES "^${pattern}$")
  message(NOTICE "status: ${status}\noutput:\n${output}\nexpected:\n${pattern}")
  message(FATAL_ERROR "the example did not do what it should")
endif()
