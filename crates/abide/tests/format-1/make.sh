#!/bin/sh
# Made the stores in this folder, which every later release must open as they are. Do not run it
# again here: a new format gets a folder of its own.
#
#   make.sh ABIDE URL_OF_AN_EMPTY_DATABASE
#
# Each store has a pruned key, a finished tree, a token, and a tree three agents deep that was
# killed in the middle of a write, with a large output, checkpoints and a held call.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
abide=$1

fill() (
    MARKS=$(mktemp -d)
    export ABIDE_STORE="$1" MARKS
    mkdir "$MARKS/checkout" && cd "$MARKS/checkout" && "$here/check-out.sh"
    "$abide" run "Say hello" --key pruned
    "$abide" store prune --older-than 0s
    "$abide" run "Say hello" --key finished
    "$abide" token create reader --role viewer >/dev/null
    "$abide" run "Release it" --key half-done &
    until grep -qs build "$MARKS/ran"; do sleep 0.1; done
    kill -KILL $!
    wait $! || cd /
    rm -rf "$MARKS"
)

fill "sqlite:$here/sqlite/state.db"
fill "jsonl:$here/jsonl"
fill "$2"
rm -rf "$here/sqlite/state.db-shm" "$here/sqlite/state.db-locks" "$here/jsonl/.abide-local"
pg_dump --schema abide --inserts --no-owner --no-privileges "$2" | grep -v '^[\]' >"$here/postgres.sql"
