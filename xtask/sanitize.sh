#!/usr/bin/env bash
# Runs exported runtime tests on cuda under compute-sanitizer, a module to a process: sanitize.sh TESTS LOGS [REGEX]
set -euo pipefail
tests=$(realpath "$1")
mkdir -p "$2"
cd "$2"

# Each buffer gets an allocation of its own. Within CubeCL's pages, memcheck would not see an access past its end.
printf '[memory]\npersistent_memory = "enforced"\n' >cubecl.toml
export SPIKECUBE_BACKENDS=cuda

check() {
    local tool=$1 module=$2 log=$1-${2//::/-}log
    compute-sanitizer --tool "$tool" --padding 512 --error-exitcode 1 \
        "$tests" --test-threads 1 "$module" >"$log" 2>&1 &&
        echo "clean   $tool $module $(grep -o '[0-9]* passed' "$log")" && return
    echo "FAILED  $tool $module see $PWD/$log"
    return 1
}
export -f check
export tests

modules=$("$tests" --list | grep -oE '^cuda::(portable::)?((ops|synapse)::)?[a-z_]+::' | grep -E "${3:-.}" | sort -ru)
for tool in racecheck memcheck; do
    for module in $modules; do echo "$tool $module"; done
done | xargs -P 8 -L 1 bash -c 'check "$@"' -
