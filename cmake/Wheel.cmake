# What pip puts beside the Python module: the command, the modules, and the library as one file, since
# a wheel holds no links.

set_property(TARGET triga_shared PROPERTY VERSION)
set_property(TARGET triga_shared PROPERTY SOVERSION)
set_property(TARGET triga_static PROPERTY EXCLUDE_FROM_ALL ON)

get_property(modules GLOBAL PROPERTY TRIGA_MODULES)
install(TARGETS triga triga_shared ${modules} RUNTIME DESTINATION triga/native
                                              LIBRARY DESTINATION triga/native)
