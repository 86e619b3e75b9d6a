#!/bin/bash
# The GPU's tests, then its benchmarks. Needs the extras cuda, torch and dev, DIFFEO_DATA and the peers.
cd "$(dirname "$0")" || exit
python=${PYTHON:-python3}
# difw takes a minute to compile, which the tests can hide.
"${DIFFEO_PEERS:-$python}" -c "from peers.gpu_peer import build_difw; build_difw()" >/dev/null &
"$python" -m pytest ../tests/gpu -m gpu -n 12 -q
status=$?
wait
"$python" gpu.py "$@" && exit $status
