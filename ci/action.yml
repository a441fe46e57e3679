name: tvmbuild
description: Build sealed wheels, or fail on wheels that would crash beside other packages.

inputs:
  project:
    description: A checkout or an sdist to build into the folder `wheels` first. Needs x86-64 Linux.
    default: ""
  build-options:
    description: More options for `tvmbuild build`, such as `--python 3.10 --python 3.14`.
    default: ""
  wheels:
    description: Wheels, folders of wheels or globs, one a line. Without `requirements`, it is dist.
    default: ""
  requirements:
    description: Requirements files, a pyproject.toml or a lock, one a line, judged as one install.
    default: ""
  baseline:
    description: Saved baselines, earlier wheels or NAME==VERSION, one a line. Only what is new fails.
    default: ""
  options:
    description: More options for `tvmbuild audit`, such as `--together --fail-on warning`.
    default: ""

outputs:
  sarif:
    description: The path of the SARIF report. Empty if the audit could not start.
    value: ${{ steps.audit.outputs.sarif }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    # Inputs go through the environment: written into `run`, they would be shell code.
    - id: audit
      shell: bash
      # This Python's run path names the hosted runner's tool cache, which a container job or a
      # runner of your own keeps elsewhere. It is told of its libpython for this step alone.
      # Requirements are judged for the job's own Python, unless the options name another.
      run: |
        if [[ $TVMBUILD_REQUIREMENTS && $TVMBUILD_OPTIONS != *--target* ]] &&
          version=$(python3 -I -c 'import sys; print("%d.%d" % sys.version_info[:2])'); then
          TVMBUILD_OPTIONS="--python=$version $TVMBUILD_OPTIONS"
        fi
        export LD_LIBRARY_PATH="${TVMBUILD_PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        bash "$GITHUB_ACTION_PATH/audit.sh"
      env:
        TVMBUILD_PROJECT: ${{ inputs.project }}
        TVMBUILD_BUILD_OPTIONS: ${{ inputs.build-options }}
        TVMBUILD_WHEELS: ${{ inputs.wheels }}
        TVMBUILD_REQUIREMENTS: ${{ inputs.requirements }}
        TVMBUILD_BASELINE: ${{ inputs.baseline }}
        TVMBUILD_OPTIONS: ${{ inputs.options }}
        TVMBUILD_PYTHON: ${{ steps.python.outputs.python-path }}
