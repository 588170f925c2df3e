name: reportgen
description: Check that the committed training reports are up to date, and compare them with the base branch.

inputs:
  runs:
    description: The runs, with one path or glob on each line. By default, those in the config.
    default: ""
  reports:
    description: The folder of committed reports.
    default: output
  config:
    description: The config file. By default, reportgen.yaml if there is one.
    default: ""
  max-regression:
    description: Limits such as 2% or eval_wer=0.005, with one on each line. By default, those in the config.
    default: ""
  base:
    description: The branch or commit to compare with. By default, the base of the pull request, or the default branch.
    default: ${{ github.base_ref || github.event.repository.default_branch }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install reportgen
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/reportgen"
        "$RUNNER_TEMP/reportgen/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Check and compare the reports
      shell: bash
      env:
        RUNS: ${{ inputs.runs }}
        REPORTS: ${{ inputs.reports }}
        CONFIG: ${{ inputs.config }}
        MAX_REGRESSION: ${{ inputs.max-regression }}
        BASE: ${{ inputs.base }}
      run: |
        PATH="$RUNNER_TEMP/reportgen/bin:$PATH"
        runs=() limits=() config=()
        while read -r line; do [ -z "$line" ] || runs+=("$line"); done <<<"$RUNS"
        while read -r line; do [ -z "$line" ] || limits+=("--max-regression=$line"); done <<<"$MAX_REGRESSION"
        [ -z "$CONFIG" ] || config=("--config=$CONFIG")

        # A checkout usually holds only one commit. If the fetch fails, the base may still be known here.
        depth=()
        [ "$(git rev-parse --is-shallow-repository)" = false ] || depth=(--depth=1)
        if git fetch --quiet --no-tags "${depth[@]}" origin -- "$BASE"; then BASE=FETCH_HEAD; fi

        status=0
        checked=$(reportgen build --check "--output=$REPORTS" "${config[@]}" -- "${runs[@]}" 2>&1) || status=$?
        if [ "$status" != 0 ]; then
          printf '**The committed reports are not up to date.**\n\n    %s\n\n' "${checked//$'\n'/$'\n'    }" |
            tee -a "$GITHUB_STEP_SUMMARY"
        fi
        reportgen diff "--against=$BASE" "${limits[@]}" "${config[@]}" -- "$REPORTS" 2>&1 |
          tee -a "$GITHUB_STEP_SUMMARY" || status=$?
        exit "$status"
