# Runs git for an agent whose checkout contains a store, so that git does not see the store.
#
# abide prepends a line that sets $git to the real program. ABIDE_GIT_STORES lists the stores'
# real paths, one on each line. Three of git's features hide a store, each for one command only:
#
# - An excludes file hides the untracked files.
# - The skip-worktree bit hides changes to tracked files. The bits are set in a copy of the index,
#   so the user's index has none even if this script is killed.
# - A sparse checkout stops git from checking or writing the files when it switches commits. Git
#   still deletes those that the new commit lacks, so this script puts them back.
# shellcheck shell=sh disable=SC2046,SC2086,SC2154 # Lists are split at line breaks, not globbed.

set -f
IFS='
'

# Find the subcommand. `options` refers to the arguments before it, for use with `eval`.
options='' position=0 command='' is_value=''
for argument; do
    position=$((position + 1))
    case $is_value:$argument in
        :-C | :-c | :--git-dir | :--work-tree | :--namespace | :--config-env) is_value=yes ;;
        yes:* | :-*) is_value='' ;;
        *) command=$argument && break ;;
    esac
    options="$options \"\${$position}\""
done
if [ -z "$command" ] || [ -z "$ABIDE_GIT_STORES" ]; then exec "$git" "$@"; fi

# Prints how a subcommand uses the checkout.
kind_of() {
    case $1 in
        status | diff | diff-files | diff-index | describe | grep | ls-files | clean) echo reads ;;
        add | stage | commit | rm | mv) echo stages ;;
        am | bisect | checkout | cherry-pick | merge | pull | rebase | reset | restore | revert | \
            stash | switch) echo updates ;;
    esac
}
kind=$(kind_of "$command")
if [ -z "$kind" ]; then
    command=$(eval "\"\$git\" $options config --get \"alias.\$command\"" 2>/dev/null)
    command=${command%% *}
    kind=$(kind_of "$command")
fi
[ -n "$kind" ] || exec "$git" "$@"

places=$(eval "\"\$git\" $options rev-parse --show-toplevel --absolute-git-dir" 2>/dev/null) ||
    exec "$git" "$@"
top=${places%"$IFS"*} git_dir=${places#*"$IFS"}

# Prints the paths that are in the checkout, relative to its top.
relative() {
    for path; do
        case $path in
            "$git_dir"/*) ;;
            "$top"/*) printf '%s\n' "${path#"$top"/}" ;;
        esac
    done
}

# Prints an ignore pattern for each folder.
patterns_for() {
    printf '%s\n' "$@" | sed 's|[][*?\\]|\\&|g; s|.*|/&/|'
}

folders=$(relative $ABIDE_GIT_STORES)
[ -n "$folders" ] || exec "$git" "$@"
# Git would also fail to remove the empty folders that a sandbox mounts over protected paths.
patterns=$(patterns_for $folders $(relative $ABIDE_GIT_PLACEHOLDERS))

# A command that runs other programs must not pass them our copy of the index.
has_own_index=$GIT_INDEX_FILE negation=''
for argument; do
    case $command:$argument in
        bisect:run | rebase:-x* | rebase:--exec*) has_own_index=yes ;;
        stash:--all | stash:-a | stash:-a[ukq] | stash:-[ukq]a)
            echo "abide: git stash --all would remove abide's store; use git stash -u" >&2
            exit 1
            ;;
        *:--*) ;;
        # -X removes only ignored files, so the store must count as not ignored.
        clean:-*X*) negation='!' ;;
    esac
done

index=$git_dir/index sparse_file=$git_dir/info/sparse-checkout
scratch=$(mktemp -d "$git_dir/abide-git.XXXXXX" 2>/dev/null) || exec "$git" "$@"
is_sparse='' has_copy='' before=''

# Runs git for this script's own purposes.
own() {
    "$git" -C "$top" --git-dir="$git_dir" --literal-pathspecs -c core.quotePath=false \
        -c core.sparseCheckout=false "$@"
}

# Passes a flag to `update-index` for the stores' files, except those that the user has marked.
mark() {
    own ls-files -t -- $folders | sed -n 's/^[HS] //p' | grep -vxFf "$scratch/marked" |
        own update-index "$1" --stdin
}

lock_index() {
    for _ in 1 2 3 4 5; do
        (set -C && : >"$index.lock") 2>/dev/null && return
        sleep 1
    done
    echo "fatal: Unable to create '$index.lock': another git process seems to be running" >&2
    return 1
}

size_of() {
    if [ -e "$1" ]; then echo $(($(wc -c <"$1"))); else echo -1; fi
}

# Makes the second path a hard link to the first, or a copy if the file system has no hard links.
link_file() {
    mkdir -p "${2%/*}" && { ln -f "$1" "$2" 2>/dev/null || cp -p "$1" "$2"; }
}

# Saves the tracked files that have uncommitted lines. Git never writes to a file in place, so a
# hard link preserves the content.
save_history() {
    own ls-files -d -- $folders >"$scratch/absent" 2>/dev/null
    echo >>"$scratch/absent"
    changed=$(own ls-files -m -- $folders 2>/dev/null | grep -vxFf "$scratch/absent")
    for path in $changed; do
        [ ! -f "$top/$path" ] || link_file "$top/$path" "$scratch/saved/$path" || return
    done
}

# Puts back the files that git deleted or shortened.
restore_history() {
    for path in $changed; do
        [ "$(size_of "$top/$path")" -ge "$(size_of "$scratch/saved/$path")" ] ||
            link_file "$scratch/saved/$path" "$top/$path"
    done
    [ -e "$scratch/original" ] || return 0
    GIT_INDEX_FILE=$scratch/original
    own ls-files -d -- $folders | grep -vxFf "$scratch/absent" | own checkout-index --stdin
    GIT_INDEX_FILE=$scratch/index
}

# Adds the history that a merge or a switch brought in. Without these files, the user's next
# `git add` would commit their deletion. A file is only ever created or extended.
add_new_history() {
    for path in $(own diff-tree -r --name-only --diff-filter=AM "$before" HEAD -- $folders); do
        size=$(size_of "$top/$path")
        if [ "$size" -gt 0 ]; then
            [ "$(own cat-file -s ":$path")" -gt "$size" ] || continue
            own cat-file blob ":$path" | head -c "$size" | cmp -s - "$top/$path" || continue
        fi
        own checkout-index -f -- "$path" || return
    done
}

entries() {
    GIT_INDEX_FILE=$scratch/$1 "$git" -C "$top" --git-dir="$git_dir" ls-files -s | sort
}

# Replaces the user's index with the copy.
save_index() {
    [ -e "$scratch/index" ] || return 0
    mark --no-skip-worktree && lock_index || return
    if [ ! -e "$index" ] || cmp -s "$index" "$scratch/original"; then
        cp -p "$scratch/index" "$index.lock" && mv "$index.lock" "$index" && return
    fi
    # Another process has changed the index since it was copied, so apply only our changes.
    rm -f "$index.lock"
    entries original >"$scratch/old"
    entries index >"$scratch/new"
    {
        comm -23 "$scratch/old" "$scratch/new" | sed 's/^[0-7]*/0/'
        comm -13 "$scratch/old" "$scratch/new"
    } | (unset GIT_INDEX_FILE && own update-index --index-info)
}

# shellcheck disable=SC2317,SC2329 # The trap calls this function.
finish() {
    status=$?
    if [ -n "$has_copy" ] && [ "$kind" != reads ]; then
        [ -z "$before" ] || restore_history 2>/dev/null
        save_index || status=128
        if [ -n "$before" ] && own rev-parse -q --verify HEAD >/dev/null; then
            # This fails in a sandbox, where nothing may write to the store.
            add_new_history 2>/dev/null
        fi
    fi
    rm -rf "$scratch"
    # The last of several concurrent commands removes the patterns. A killed one leaves its folder.
    find "$git_dir" -maxdepth 1 -name 'abide-git.*' -mtime +30 -exec rm -rf {} + 2>/dev/null
    if [ -n "$is_sparse" ] && [ -z "$(find "$git_dir" -maxdepth 1 -name 'abide-git.*')" ]; then
        rm -f "$sparse_file" 2>/dev/null
    fi
    exit "$status"
}
trap finish EXIT
trap 'exit 130' HUP INT TERM

excludes=$(eval "\"\$git\" $options config --path core.excludesFile") ||
    excludes=${XDG_CONFIG_HOME:-$HOME/.config}/git/ignore
{
    (cd "$top" && cat -- "$excludes") 2>/dev/null
    printf '\n%s\n' "$patterns"
} >"$scratch/excludes"
settings="-c${IFS}core.excludesFile=$scratch/excludes"

if [ -z "$has_own_index" ]; then
    marked=$(own ls-files -t | sed -n 's/^S //p')
    printf '%s\n' "$marked" >"$scratch/marked"
    users_sparse=$("$git" --git-dir="$git_dir" config --bool core.sparseCheckout)

    # Our patterns would replace the user's, and would clear the bits that the user has set.
    if [ "$kind" != reads ] && [ -z "$marked" ] && [ "$users_sparse" != true ]; then
        if [ ! -e "$sparse_file" ] && mkdir -p "$git_dir/info"; then
            printf '# abide\n/*\n' >"$scratch/patterns"
            patterns_for $folders | sed 's/^/!/' >>"$scratch/patterns"
            mv "$scratch/patterns" "$sparse_file"
        fi 2>/dev/null
        if [ "$(head -n 1 "$sparse_file" 2>/dev/null)" = '# abide' ]; then
            is_sparse=yes
            for setting in core.sparseCheckout=true core.sparseCheckoutCone=false \
                index.sparse=false sparse.expectFilesOutsideOfPatterns=true; do
                settings="$settings$IFS-c$IFS$setting"
            done
        fi
    fi

    if [ "$kind" = updates ] || [ -n "$(own ls-files -- $folders)" ]; then
        if [ "$kind" != reads ]; then
            # Fail before any change is made, as git does, if the index is locked.
            lock_index && rm -f "$index.lock" || exit 128
        fi
        if [ -e "$index" ]; then
            cp -p "$index" "$scratch/original" && cp -p "$scratch/original" "$scratch/index" || exit
        fi
        export GIT_INDEX_FILE="$scratch/index"
        if [ "$kind" = updates ]; then
            save_history || exit
            before=$(own rev-parse -q --verify HEAD || own hash-object -t tree /dev/null)
        fi
        has_copy=yes
        mark --skip-worktree || exit
        # The user's own sparse checkout would clear the bits again.
        [ "$users_sparse" != true ] || settings="$settings$IFS-c${IFS}core.sparseCheckout=false"
    fi
fi

# Insert the settings before the subcommand. `git clean -x` honours only the patterns in `-e`.
count=0
for argument; do
    shift
    count=$((count + 1))
    [ "$count" != "$position" ] || set -- "$@" $settings
    set -- "$@" "$argument"
    if [ "$count" = "$position" ] && [ "$command" = clean ]; then
        for pattern in $patterns; do set -- "$@" -e "$negation$pattern"; done
    fi
done
"$git" "$@"
