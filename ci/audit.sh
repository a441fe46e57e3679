#!/usr/bin/env bash
# Audit wheels or requirements as a merge gate, and leave a report in each format. The GitHub action
# and the GitLab job both run this. It exits as the audit does: 0 passed, 1 findings, 2 not done.
#
#   TVMBUILD_WHEELS        wheels, folders or globs, one a line (default: dist, if no requirements)
#   TVMBUILD_REQUIREMENTS  requirements files, a pyproject.toml or a lock, one a line
#   TVMBUILD_PROJECT       a checkout or an sdist to build into TVMBUILD_WHEELS first
#   TVMBUILD_BUILD_OPTIONS more options for `tvmbuild build`, split at white space
#   TVMBUILD_BASELINE      saved baselines, earlier wheels or NAME==VERSION, one a line
#   TVMBUILD_OPTIONS       more options for `tvmbuild audit`, split at white space
#   TVMBUILD_REPORTS       the folder for the reports (default: tvmbuild-reports)
#   TVMBUILD_COMMAND       an installed tvmbuild (default: install the one beside this script)
#   TVMBUILD_PYTHON        the Python 3.11 or later to install it with (default: python3)
set -euo pipefail

reports=${TVMBUILD_REPORTS:-tvmbuild-reports}
tvmbuild=${TVMBUILD_COMMAND:-}
project=${TVMBUILD_PROJECT:-}

give_up() {
  echo "error: $1" >&2
  exit 2
}

# The audit would look on the index for a bare name, but here that is a folder which was not made.
as_path() {
  if [[ -e $1 || $1 == *[/=\<\>@]* ]]; then printf %s "$1"; else printf ./%s "$1"; fi
}

# bash handles a signal only between commands, so each long one runs in the background.
run() {
  "$@" &
  wait $!
}

# shellcheck disable=SC2329  # The traps call it.
stop() {
  trap '' HUP INT TERM
  for job in $(jobs -p); do kill "$job" 2>/dev/null || true; done
  wait
  exit "$1"
}
trap 'stop 129' HUP
trap 'stop 130' INT
trap 'stop 143' TERM

# A report left by an earlier run must not pass for this one's.
own='^  "passed": |^ +"name": "tvmbuild",|^<testsuites name="tvmbuild |^## tvmbuild audit: '
for report in "$reports"/audit.{json,sarif,xml,md}; do
  [ ! -s "$report" ] || grep -Eq -- "$own" "$report" ||
    give_up "will not replace $report, which is no report; name another folder in TVMBUILD_REPORTS"
  rm -f -- "$report" || give_up "cannot clear $reports"
done

if [ -z "$tvmbuild" ]; then
  python=${TVMBUILD_PYTHON:-python3}
  home=$(mktemp -d) || give_up "cannot make a temporary folder"
  trap 'rm -rf "$home"' EXIT
  "$python" -I -c '' || give_up "$python cannot be started; name another in TVMBUILD_PYTHON"
  # -I, or a venv.py or pip.py in the branch under audit would be the one that runs.
  "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    give_up "$python is not Python 3.11 or later; name one in TVMBUILD_PYTHON"
  "$python" -I -m venv "$home" >&2 || give_up "$python cannot make a virtual environment"
  scripts=$home/bin
  [ -d "$scripts" ] || scripts=$home/Scripts
  run "$scripts/python" -I -m pip install --quiet --disable-pip-version-check --no-compile \
    "$(cd "$(dirname "$0")/.." && pwd)${project:+[build]}" >&2 || give_up "cannot install tvmbuild"
  tvmbuild=$scripts/tvmbuild
fi
command -v "$tvmbuild" >/dev/null || give_up "there is no command $tvmbuild"

if [ -n "$project" ]; then
  TVMBUILD_WHEELS=${TVMBUILD_WHEELS:-dist}
  folder=${TVMBUILD_WHEELS%$'\n'}
  [[ $folder != *[$'\n*?[']* ]] || give_up "with a project, the wheels must be one folder"
  build=(build "--wheel-dir=$folder")
  set -f
  for option in ${TVMBUILD_BUILD_OPTIONS:-}; do build+=("$option"); done
  set +f
  # Without a slash, `tvm` would be the recipe of that name.
  [[ $project == */* ]] || project=./$project
  run "$tvmbuild" "${build[@]}" -- "$project"
fi

options=(
  --output "json=$reports/audit.json"
  --output "sarif=$reports/audit.sarif"
  --output "junit=$reports/audit.xml"
  --output "markdown=$reports/audit.md"
)
[ "${GITHUB_ACTIONS:-}" != true ] || options+=(--format github)

set -f
for option in ${TVMBUILD_OPTIONS:-}; do options+=("$option"); done
set +f

# Split at line ends only, so that a path may have spaces. A glob that matches nothing stays as it
# is, and the audit reports it.
IFS=$'\r\n'
for baseline in ${TVMBUILD_BASELINE:-}; do options+=("--baseline=$(as_path "$baseline")"); done
for file in ${TVMBUILD_REQUIREMENTS:-}; do options+=("--requirement=$file"); done
options+=(--)
[ -n "${TVMBUILD_WHEELS:-}${TVMBUILD_REQUIREMENTS:-}" ] || TVMBUILD_WHEELS=dist
for wheel in ${TVMBUILD_WHEELS:-}; do options+=("$(as_path "$wheel")"); done

status=0
run "$tvmbuild" audit "${options[@]}" || status=$?
# An option such as --help ends the command before it has audited anything.
[ "$status" != 0 ] || grep -qs '^  "passed": true' "$reports/audit.json" ||
  give_up "$tvmbuild exited 0, but left no report of an audit that passed"

if [ -n "${GITHUB_STEP_SUMMARY:-}" ] && [ -f "$reports/audit.md" ]; then
  cat -- "$reports/audit.md" >>"$GITHUB_STEP_SUMMARY"
fi
if [ -n "${GITHUB_OUTPUT:-}" ] && [ -f "$reports/audit.sarif" ]; then
  echo "sarif=$reports/audit.sarif" >>"$GITHUB_OUTPUT"
fi
exit "$status"
