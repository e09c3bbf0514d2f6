#!/bin/sh
# For llvm-reduce: interesting.sh FOLDER CANDIDATE.ll
# FOLDER holds two manifests that build kernel.ll: good.toml, and bad.toml, whose outputs expect good/NAME.npy.
# The candidate is interesting if the good build runs cleanly and the bad one's output differs from it.
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT
cp -R "$1"/. "$work" && cp "$2" "$work/kernel.ll" && cd "$work" || exit 1

limit=10000000 # a reduction easily makes an endless loop
difftest run good.toml --save good --max-instructions $limit >/dev/null || exit 1
difftest run bad.toml --max-instructions $limit | grep -q '^diverge:'
