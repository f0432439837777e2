# shellcheck shell=bash
# What every stage starts with. Stages run from the root of the checkout.
set -euo pipefail

# Builds in a folder, with these options of `meson setup`. It is silent unless that fails.
build_in() {
    local folder=$1
    shift
    [ -f "$folder/build.ninja" ] || meson setup "$folder" "$@" >/dev/null
    meson compile -C "$folder" >/dev/null || meson compile -C "$folder"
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
