# shellcheck shell=bash
# What every stage starts with. Stages run from the root of the checkout.
set -euo pipefail

configure() {
    local folder=$1
    shift
    [ -f "$folder/build.ninja" ] || meson setup "$folder" "$@" >/dev/null
}
