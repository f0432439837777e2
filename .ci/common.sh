# shellcheck shell=bash
# What every stage starts with. Stages run from the root of the checkout.
set -euo pipefail

configure() {
    local folder=$1
    shift
    [ -f "$folder/build.ninja" ] || meson setup "$folder" "$@" >/dev/null
}

fail() {
    echo "$*" >&2
    exit 1
}

# Sets $work to a folder outside the checkout, which goes when the stage ends.
make_work() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
}
