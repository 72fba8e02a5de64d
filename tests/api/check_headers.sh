#!/bin/sh
# Each public header compiles on its own, without warnings. Exits with 77 if there is no compiler.
#
# usage: check_headers.sh INCLUDE_FOLDER COMPILER LANGUAGE STANDARD
set -eu
include=$1 compiler=$2
command -v "$compiler" >/dev/null || exit 77

for header in "$include"/triga/*.h; do
    echo "#include <triga/${header##*/}>" |
        "$compiler" -x "$3" -std="$4" -I "$include" -Wall -Wextra -Wpedantic -Werror -fsyntax-only -
done
