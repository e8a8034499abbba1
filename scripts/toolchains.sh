# shellcheck shell=sh
# Ensures that git, Python and Node 20 or later are on the PATH. Source this file from the
# repository's root.

command -v git >/dev/null || scripts/install-package git git
python3 -c 'import venv, ensurepip' 2>/dev/null || scripts/install-package python3-venv python
command -v npm >/dev/null || scripts/install-package npm node
if ! node -e 'process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)'; then
    node=$(scripts/install-node)
    PATH=$(dirname "$node"):$PATH
fi
