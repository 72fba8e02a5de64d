# The C structs of ONNX's messages, which protobuf-c generates from the schema that ONNX installs.

set(TRIGA_ONNX_STRUCTS "" CACHE PATH "A folder with onnx.pb-c.c and onnx.pb-c.h, made elsewhere")

if(TRIGA_ONNX_STRUCTS)
  set(onnx_folder ${TRIGA_ONNX_STRUCTS})
else()
  find_program(PROTOC_C protoc-c)
  find_file(ONNX_SCHEMA onnx/onnx.proto)
  if(NOT PROTOC_C OR NOT ONNX_SCHEMA)
    triga_ask_for_packages("protoc-c, or ONNX's onnx/onnx.proto")
  endif()

  set(onnx_folder ${PROJECT_BINARY_DIR}/generated)
  get_filename_component(schema_folder ${ONNX_SCHEMA} DIRECTORY)
  file(MAKE_DIRECTORY ${onnx_folder})

  # Made while configuring, since the linter reads the header without a build.
  if(${ONNX_SCHEMA} IS_NEWER_THAN ${onnx_folder}/onnx.pb-c.c)
    execute_process(
      COMMAND ${PROTOC_C} --proto_path=${schema_folder} --c_out=${onnx_folder} onnx.proto
      COMMAND_ERROR_IS_FATAL ANY)
  endif()
endif()
set(onnx_source ${onnx_folder}/onnx.pb-c.c)
set_source_files_properties(${onnx_source} PROPERTIES COMPILE_OPTIONS -w)
