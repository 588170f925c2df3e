name: reportgen
description: Check that the committed training reports are up to date, and compare them with the base branch.

inputs:
  runs:
    description: The runs, with one path or glob on each line. By default, those in the config.
    default: ""
  reports:
    description: The folder of committed reports. By default, the config's output.
    default: ""
  config:
    description: The config file. By default, reportgen.yaml if there is one.
    default: ""
  max-regression:
    description: Limits such as 2% or eval_wer=0.005, with one on each line. By default, those in the config.
    default: ""
  base:
    description: >-
      The branch or commit to compare with. By default, the merge base of a pull request, the commit before a push,
      or else the default branch.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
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
        TARGET: ${{ github.base_ref }}
        BEFORE: ${{ github.event.before }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
      run: |
        PATH="$RUNNER_TEMP/reportgen/bin:$PATH"
        runs=() limits=() config=() output=() reports=()
        while read -r line; do [ -z "$line" ] || runs+=("$line"); done <<<"$RUNS"
        while read -r line; do [ -z "$line" ] || limits+=("--max-regression=$line"); done <<<"$MAX_REGRESSION"
        [ -z "$CONFIG" ] || config=("--config=$CONFIG")
        [ -z "$REPORTS" ] || { output=("--output=$REPORTS"); reports=("$REPORTS"); }

        # A branch's first push has only zeros for the commit before it. A branch is compared from where it left.
        [[ "$BEFORE" =~ [1-9a-f] ]] || BEFORE=
        [ -z "$TARGET" ] || BEFORE=
        exact=$BASE$BEFORE
        BASE=${BASE:-${TARGET:-${BEFORE:-$DEFAULT_BRANCH}}}

        # A checkout usually holds only one commit. If the fetch fails, the base may still be known here.
        head=$(git rev-parse HEAD)
        for commits in 1 100 2147483647; do
          depth=()
          [ "$(git rev-parse --is-shallow-repository)" = false ] || depth=("--depth=$commits")
          tip=$BASE
          if git fetch --quiet --no-tags "${depth[@]}" origin -- "$BASE"; then tip=$(git rev-parse FETCH_HEAD); fi
          if [ -n "$exact" ]; then BASE=$tip; break; fi
          git fetch --quiet --no-tags "${depth[@]}" origin -- "$head" || true
          if common=$(git merge-base "$tip" "$head"); then BASE=$common; break; fi
        done

        status=0
        checked=$(reportgen build --check "${output[@]}" "${config[@]}" -- "${runs[@]}" 2>&1) || status=$?
        if [ "$status" != 0 ]; then
          printf '**The committed reports are not up to date.**\n\n    %s\n\n' "${checked//$'\n'/$'\n'    }" |
            tee -a "$GITHUB_STEP_SUMMARY"
        fi
        reportgen diff "--against=$BASE" "${limits[@]}" "${config[@]}" -- "${reports[@]}" 2>&1 |
          tee -a "$GITHUB_STEP_SUMMARY" || status=$?
        exit "$status"
