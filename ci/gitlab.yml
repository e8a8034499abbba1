# A GitLab job that resumes an agent from where the previous attempt stopped. Copy this file into
# your repository and include it. Then define a job that extends .abide and sets ABIDE_PROMPT. The
# job's image must contain abide and git.
.abide:
  variables:
    # To use a shared store, override this with a project variable of the same name.
    ABIDE_STORE: sqlite:.abide/state.db
    ABIDE_KEY: gitlab-$CI_PIPELINE_ID-$CI_JOB_NAME
    # GitLab may end a job without warning and without saving the cache, so abide must stop first.
    ABIDE_ARGS: --timeout 50m
  timeout: 1h
  cache:
    key: abide-$CI_PIPELINE_ID-$CI_JOB_NAME_SLUG
    paths: [.abide/]
    when: always
  retry:
    max: 2
    when: runner_system_failure
    exit_codes: 75
  script:
    - |
      mkdir -p .abide/report
      echo '*' >.abide/.gitignore
      retries=${CI_JOB_RETRY_COUNT:-0}
      saved=$(cat .abide/retries 2>/dev/null || echo none)
      if [ "$retries" -gt 0 ] && [ "$saved" != $((retries - 1)) ] && [ "$ABIDE_STORE" = sqlite:.abide/state.db ]; then
        echo "no save was found from the last attempt, so a retry repeats its side effects" >&2
        if [ "${ABIDE_ALLOW_REPEAT:-}" != true ]; then
          echo "error: run a new pipeline, use a shared store, or set ABIDE_ALLOW_REPEAT=true" >&2
          exit 2
        fi
      fi
      echo "$retries" >.abide/retries
      # Copy the settings so that the summary uses the originals, even if the agent edits them.
      if [ -f abide.toml ]; then cp abide.toml .abide; fi
      printf '%s' "$ABIDE_PROMPT" >.abide/prompt
      set -f
      exec abide run "--key=$ABIDE_KEY" --retry $ABIDE_ARGS - <.abide/prompt >.abide/report/answer.txt
  after_script:
    - abide show "--key=$ABIDE_KEY" --dir .abide --markdown >.abide/report/summary.md
  artifacts:
    paths: [.abide/report/]
    when: always
