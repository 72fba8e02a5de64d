#!/bin/sh
# A library exports the functions that the public headers declare, and nothing else. They are those
# of symbols.txt, which a release may add to and never take from.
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
listed=$(cat "$(dirname "$0")/symbols.txt")
for name in $(echo "$declared" | grep -vxF "$listed"); do
    echo "declared but not in symbols.txt: $name"
    status=1
done
for name in $(echo "$listed" | grep -vxF "$declared"); do
    echo "in symbols.txt but no longer declared: $name"
    status=1
done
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
