#!/bin/sh
# Turns the current directory into a checkout of the commit that the stored agents started from.
set -eu
cp -R "$(dirname "$0")/project/." .
git init --quiet --initial-branch main --object-format sha1
git add --all
for role in AUTHOR COMMITTER; do
    export "GIT_${role}_NAME=abide" "GIT_${role}_EMAIL=abide@example.com" "GIT_${role}_DATE=@0 +0000"
done
git commit --quiet --message Start
# The stored deployment names this address, which is the same on every machine.
git config --global "url.$PWD.insteadOf" file:///srv/git/release.git
