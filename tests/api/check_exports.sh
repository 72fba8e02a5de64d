#!/bin/sh
# A library exports the functions that the public headers declare, and nothing else.
#
# usage: check_exports.sh INCLUDE_FOLDER all|some NM [NM_OPTION] LIBRARY
# With `some`, for a core-only build, declared functions may be missing.
set -eu
include=$1 coverage=$2
shift 2

declared=$(sed -n 's/^TRGA_API [^(]*\(trga_[a-z0-9_]*\)(.*/\1/p' "$include"/triga/*.h)
exported=$("$@" -g --defined-only | awk 'NF == 3 { print $3 }')
[ -n "$declared" ] && [ -n "$exported" ] || exit 1

status=0
for name in $(echo "$exported" | grep -vxF "$declared"); do
    echo "exported but not declared: $name"
    status=1
done
if [ "$coverage" = all ]; then
    for name in $(echo "$declared" | grep -vxF "$exported"); do
        echo "declared but not exported: $name"
        status=1
    done
fi
exit $status
