name: netc check
description: Check the shapes and the formatting of .net specs, and annotate the lines at fault.

inputs:
  paths:
    description: Files and folders, one on each line.
    default: "."
  strict:
    description: Whether warnings fail the step.
    default: "false"
  check-format:
    description: Whether a file that `netc fmt` would change fails the step.
    default: "false"
  args:
    description: Further options of `netc check`, such as `--max-parameters 30M`.
    default: ""
  sarif:
    description: A file to which the findings are also written as SARIF.
    default: ""
  python-version:
    description: The Python that runs netc. The job's own Python is left as it is.
    default: "3.12"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - name: Install netc
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m pip install --quiet --upgrade --target "$RUNNER_TEMP/netc" "$GITHUB_ACTION_PATH"
    - name: Check the specs
      shell: bash
      # Inputs arrive as variables, so the shell never reads them as code.
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        PATHS: ${{ inputs.paths }}
        STRICT: ${{ inputs.strict }}
        CHECK_FORMAT: ${{ inputs.check-format }}
        ARGS: ${{ inputs.args }}
        SARIF: ${{ inputs.sarif }}
      run: |
        # -P keeps the checked repository's own Python files off the import path.
        netc() { PYTHONPATH="$RUNNER_TEMP/netc" "$PYTHON" -P -m netc "$@"; }
        paths=()
        while IFS= read -r path; do
          if [ -n "$path" ]; then paths+=("$path"); fi
        done <<< "$PATHS"
        read -r -d '' -a options <<< "$ARGS" || true
        if [ "$STRICT" = true ]; then options+=(--strict); fi
        status=0
        netc check --format github "${options[@]}" "${paths[@]}" || status=$?
        if [ -n "$SARIF" ]; then
          netc check --format sarif "${options[@]}" "${paths[@]}" > "$SARIF" || status=$?
        fi
        if [ "$CHECK_FORMAT" = true ]; then netc fmt --diff "${paths[@]}" || status=$?; fi
        exit $status
