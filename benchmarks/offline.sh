#!/bin/sh
# Runs the demo in a network namespace that has only loopback, and lists every address that it tries to reach.
# It requires root, strace, iproute2, and an installation that has run once.
#
#     sh benchmarks/offline.sh NEW_WORKSPACE
set -e
trace_file=$(mktemp)
unshare --net sh -c 'ip link set lo up && exec "$@"' - \
    env -i HOME="$HOME" PATH="$PATH" ${OMP_NUM_THREADS:+OMP_NUM_THREADS="$OMP_NUM_THREADS"} \
    strace --follow-forks --seccomp-bpf --trace=connect,sendto,sendmsg,sendmmsg --output="$trace_file" \
    "$(dirname "$0")/../.venv/bin/hitl" demo --workspace "$1"
echo "Addresses tried, with their ports:"
grep -oE 'sin6?_port=htons\([0-9]+\)[^}]*"[0-9a-f.:]+"' "$trace_file" | sed -E 's/.*htons\(([0-9]+)\).*"(.*)"/\2 \1/' | sort | uniq -c
rm "$trace_file"
