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
      id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # In a container the tool cache lies elsewhere than where this Python looks for its own library.
        export LD_LIBRARY_PATH="$(dirname "$PYTHON")/../lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -m venv "$RUNNER_TEMP/reportgen"
        scripts=bin
        [ "$RUNNER_OS" != Windows ] || scripts=Scripts
        "$RUNNER_TEMP/reportgen/$scripts/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH"
        echo "python=$RUNNER_TEMP/reportgen/$scripts/python" >>"$GITHUB_OUTPUT"
        echo "libraries=$LD_LIBRARY_PATH" >>"$GITHUB_OUTPUT"
    - name: Check and compare the reports
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        LIBRARIES: ${{ steps.install.outputs.libraries }}
        RUNS: ${{ inputs.runs }}
        REPORTS: ${{ inputs.reports }}
        CONFIG: ${{ inputs.config }}
        MAX_REGRESSION: ${{ inputs.max-regression }}
        BASE: ${{ inputs.base }}
        TARGET: ${{ github.base_ref }}
        BEFORE: ${{ github.event.before }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
      run: |
        # -I keeps the repository's own files from being imported, and -X utf8 overrides the code page of Windows.
        reportgen() { LD_LIBRARY_PATH=$LIBRARIES "$PYTHON" -I -X utf8 -m reportgen "$@"; }
        # In a container the checkout belongs to another user, and Git would refuse to open it.
        known=${GIT_CONFIG_COUNT:-0}
        export GIT_CONFIG_COUNT=$((known + 1)) "GIT_CONFIG_KEY_$known=safe.directory"
        export "GIT_CONFIG_VALUE_$known=$GITHUB_WORKSPACE"
        command -v git >/dev/null || { echo "::error::The action needs git. Install it before the checkout."; exit 2; }

        RUNS=${RUNS//$'\r'/} MAX_REGRESSION=${MAX_REGRESSION//$'\r'/}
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

        # GitHub drops a job summary of more than 1 MiB, so each of the two parts gets under half of that.
        summarise() {
          LC_ALL=C awk '
            { print; size += length($0) + 1 }
            size <= 500000 { print >>ENVIRON["GITHUB_STEP_SUMMARY"] }
            END { if (size > 500000) print "\nThe rest is in the log of this step.\n" >>ENVIRON["GITHUB_STEP_SUMMARY"] }'
        }

        status=0
        checked=$(reportgen build --check "${output[@]}" "${config[@]}" -- "${runs[@]}" 2>&1) || status=$?
        if [ "$status" != 0 ]; then
          { printf '**The committed reports are not up to date.**\n\n'; sed 's/^/    /' <<<"$checked"; echo; } | summarise
        fi
        reportgen diff "--against=$BASE" "${limits[@]}" "${config[@]}" -- "${reports[@]}" 2>&1 | summarise || status=$?
        exit "$status"
