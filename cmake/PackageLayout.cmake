# Run by CPack on the staged files, to put them where and as Debian expects them.

set(share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)

file(RENAME ${share}/doc/triga/LICENSE ${share}/doc/triga/copyright)
if(EXISTS ${share}/man/man1/triga.1)
  execute_process(COMMAND gzip -9n ${share}/man/man1/triga.1 COMMAND_ERROR_IS_FATAL ANY)
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
endif()
