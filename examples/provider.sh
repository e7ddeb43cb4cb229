#!/bin/sh
# A `command` provider whose sandboxes are plain workers on one host, reached by SSH. With no host, on this machine.
# The host needs `laneway`, `flock` and `setsid`. A worker ends itself on time, so there is no `extend`.
# usage: provider.sh create|list|destroy [HOST]
# shellcheck disable=SC2016 # what is quoted is expanded on the host
set -eu
verb=$1
host=${2-}

# Laneway's names have only letters, digits and dashes, so they are safe in a script.
on_host() {
    script="set -eu; umask 077; name=${LANEWAY_SANDBOX-}; all=\$HOME/.laneway-sandboxes/$LANEWAY_FLEET; $1"
    if [ -n "$host" ]; then
        ssh -o BatchMode=yes -o ConnectTimeout=10 "$host" "$script"
    else
        # A lane must not inherit the coordinator's environment.
        env -i PATH="$PATH" HOME="$HOME" sh -c "$script"
    fi
}

case $verb in
create)
    # 75 says that nothing was made, so a host that is down costs no minutes.
    on_host true </dev/null || exit 75
    # The script on stdin starts the worker, which inherits the lock and holds it for as long as it lives.
    on_host 'mkdir -p "$all/$name"; cd "$all/$name"; cat >start; exec 9>lock; flock 9
        setsid sh start >log 2>&1 </dev/null & echo $! >pid'
    ;;
list)
    on_host 'for folder in "$all"/*/; do
        cd "$folder" 2>/dev/null || continue
        if [ ! -s pid ]; then state=pending
        elif flock -n lock true; then state="ended $(tail -n 1 log | grep -v " INFO " || true)"
        else state=running; fi
        echo "$(basename "$folder") $state"
    done'
    ;;
destroy)
    on_host 'cd "$all/$name" 2>/dev/null || exit 0
        flock -n lock true || { kill -KILL "$(cat pid)" || true; flock -w 20 lock true; }
        rm -rf "/tmp/$name" "$all/$name"'
    ;;
*)
    echo "usage: provider.sh create|list|destroy [HOST]" >&2
    exit 2
    ;;
esac
