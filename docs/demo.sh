#!/bin/sh
# Counts a real workload with the best events that this machine and user have.
set -e
work='import random; numbers = [random.random() for _ in range(500000)]; numbers.sort()'

show() {
    python -c 'import shlex, sys; print("\n$", shlex.join(sys.argv[1:]))' "$@"
    "$@"
}

if ! show pmcctl stat python -c "$work"; then
    show pmcctl doctor
    exit 1
fi

for events in 'l2cache-access:u instructions:u cycles:u' 'instructions:u' 'page-faults:u page-faults:k'; do
    if started=$(pmcctl start $events --name demo 2>/dev/null); then
        printf '\n$ pmcctl start %s --name demo\n%s\n' "$events" "$started"
        python -c "$work"
        show pmcctl stop demo
        pmcctl rm demo
        break
    fi
done
[ -n "$started" ] || printf '\nCounting the whole machine needs root, or the installed daemon.\n'
printf '\nTo go on:  . %s/activate; pmcctl --help\n' "$(dirname "$(command -v pmcctl)")"
