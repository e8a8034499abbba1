#!/bin/sh
# Makes the current folder the checkout that the stores' agents worked in, at the very same commit.
set -eu
cp -R "$(dirname "$0")/project/." .
git init --quiet --initial-branch main --object-format sha1
git add --all
for role in AUTHOR COMMITTER; do
    export "GIT_${role}_NAME=abide" "GIT_${role}_EMAIL=abide@example.com" "GIT_${role}_DATE=@0 +0000"
done
git commit --quiet --message Start
