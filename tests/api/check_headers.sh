#!/bin/sh
# Each public header compiles on its own, without warnings, and their macros can be used. Exits with
# 77 if there is no compiler.
#
# usage: check_headers.sh INCLUDE_FOLDER COMPILER LANGUAGE STANDARD
set -eu
include=$1 compiler=$2
command -v "$compiler" >/dev/null || exit 77

for header in "$include"/triga/*.h; do
    echo "#include <triga/${header##*/}>" |
        "$compiler" -x "$3" -std="$4" -I "$include" -Wall -Wextra -Wpedantic -Werror -fsyntax-only -
done

"$compiler" -x "$3" -std="$4" -I "$include" -Wall -Wpedantic -Werror -fsyntax-only - <<'END'
#include <triga/triga.h>
trga_value *layer(trga_graph *graph, int width) {
    trga_value *x = trga_input(graph, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, width));
    x = trga_add(x, trga_parameter(graph, "shift", TRGA_SCALAR, TRGA_INIT_CONSTANT, 0));
    return trga_linear(x, "fc", 3, TRGA_OPTIONS(trga_linear_options, .no_bias = true));
}
trga_recipe recipe = TRGA_RECIPE_ADAMW;
trga_progress progress = TRGA_INIT(trga_progress);
END
