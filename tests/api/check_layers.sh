#!/bin/sh
# Each folder of the sources includes only those above it in the table of docs/architecture.md, and
# the command includes none of them.
#
# usage: check_layers.sh PROJECT_FOLDER
set -eu
cd "$1"

status=0
# shellcheck disable=SC2016 # Markdown's backticks
order=$(sed -n 's|^. `src/\([a-z]*\)/` .*|\1|p' docs/architecture.md)
for folder in src/*/; do
    name=$(basename "$folder")
    echo "$order" | grep -qx "$name" || { echo "$folder is not in the table" && status=1; }
    for later in $(echo "$order" | awk -v own="$name" 'seen; $0 == own { seen = 1 }'); do
        ! grep -rn "#include \"$later/" "$folder" || status=1
    done
done
for name in $order; do
    ! grep -rn "#include \"$name/" cli examples || status=1
done
exit $status
