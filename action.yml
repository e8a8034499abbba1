name: abide
description: Runs an agent so that a retried job goes on where the last attempt stopped, files included.

inputs:
  prompt:
    description: What to ask. Give this or prompt-file.
  prompt-file:
    description: A file that holds the prompt, from the working directory.
  key:
    description: Names the run. By default it is the same for all attempts of this job with this prompt.
  store:
    description: The URL of a shared store. With neither this nor ABIDE_STORE, the store is kept in the cache.
  args:
    description: More flags for `abide run`, split at white space and not expanded.
  working-directory:
    description: The project's folder, which is also the workspace unless args names another.
    default: .
  binary:
    description: The path of the abide binary. By default it is built with cargo from the action's own checkout.

outputs:
  status:
    description: How the agent stands, such as finished, failed, waiting or suspended, or error if it did not run.
    value: ${{ steps.report.outputs.status }}
  answer:
    description: The agent's answer, up to 256 KiB. A model wrote it, so never put it in a script.
    value: ${{ steps.report.outputs.answer }}
  answer-file:
    description: A file that holds the whole answer.
    value: ${{ steps.report.outputs.answer-file }}
  agent-id:
    description: The agent, for `abide show` and `abide apply`.
    value: ${{ steps.report.outputs.agent-id }}
  store:
    description: The URL of the cached store, for later steps. It is empty with a shared store.
    value: ${{ steps.prepare.outputs.store }}
  binary:
    description: The path of the abide binary.
    value: ${{ steps.prepare.outputs.binary }}

# Values reach the scripts as variables only, so no text can become a command.
runs:
  using: composite
  steps:
    - id: prepare
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ACTION_PROMPT: ${{ inputs.prompt }}
        ACTION_PROMPT_FILE: ${{ inputs.prompt-file }}
        ACTION_KEY: ${{ inputs.key }}
        ACTION_JOB_INDEX: ${{ strategy.job-index }}
        ACTION_STORE: ${{ inputs.store }}
        ACTION_BINARY: ${{ inputs.binary }}
      run: exec bash "$GITHUB_ACTION_PATH/ci/github.sh" prepare

    - id: restore
      if: steps.prepare.outputs.needs-restore
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.prepare.outputs.cache-path }}
        key: ${{ steps.prepare.outputs.cache-key }}
        restore-keys: ${{ steps.prepare.outputs.cache-prefix }}

    # A cancel signals only the step's own process, so both shells give way to abide.
    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ACTION_FOLDER: ${{ steps.prepare.outputs.folder }}
        ACTION_STORE: ${{ inputs.store }}
        ACTION_ARGS: ${{ inputs.args }}
        ACTION_RESTORED: ${{ steps.restore.outputs.cache-matched-key }}
      run: exec bash "$GITHUB_ACTION_PATH/ci/github.sh" run

    - id: save
      if: always() && steps.prepare.outputs.cache-path
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.prepare.outputs.cache-path }}
        key: ${{ steps.prepare.outputs.cache-key }}

    - id: report
      if: always() && steps.prepare.outputs.folder
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ACTION_FOLDER: ${{ steps.prepare.outputs.folder }}
        ACTION_STORE: ${{ inputs.store }}
        ACTION_OUTCOME: ${{ steps.run.outcome }}
      run: exec bash "$GITHUB_ACTION_PATH/ci/github.sh" report
