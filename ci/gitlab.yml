# A GitLab job that goes on where its last attempt stopped. Copy this file into your repository,
# include it, and extend .abide with ABIDE_PROMPT. The image needs abide and git.
.abide:
  variables:
    # A project's variable of this name takes its place, as for a shared store.
    ABIDE_STORE: sqlite:.abide/state.db
    ABIDE_KEY: gitlab-$CI_PIPELINE_ID-$CI_JOB_NAME
    # GitLab may end a job with no warning and no save, so abide has to stop first.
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
        echo "warning: no save was found from the last attempt, so whatever it did will be done again" >&2
      fi
      echo "$retries" >.abide/retries
      # The summary goes by the settings that the run began with, whatever the agent does to them.
      if [ -f abide.toml ]; then cp abide.toml .abide; fi
      printf '%s' "$ABIDE_PROMPT" >.abide/prompt
      set -f
      exec abide run "--key=$ABIDE_KEY" --retry $ABIDE_ARGS - <.abide/prompt >.abide/report/answer.txt
  after_script:
    - abide show "--key=$ABIDE_KEY" --dir .abide --markdown >.abide/report/summary.md
  artifacts:
    paths: [.abide/report/]
    when: always
