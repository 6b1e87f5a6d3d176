#!/usr/bin/env bash
# From an invented hospital's file to a release and its report, in the folder that is named (default: demo).
set -euo pipefail
examples=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:-demo}"
cd "${1:-demo}"
rm -f policy.toml

show() {
  printf '\n$ %s\n' "$*"
  "$@" 2>&1
}

python "$examples/make_hospital.py" >hospital.csv
show head -n 6 hospital.csv
show spsv init hospital.csv --no-noise --only Age,Gender,City,Disease --output policy.toml
show spsv kanon --policy policy.toml -k 12 --l 2 --bands hospital.csv --output release.csv
show head -n 4 release.csv
show spsv audit --policy policy.toml --original hospital.csv --release release.csv --outcome Disease --out audit
printf '\nOpen %s/audit/report.html in a browser.\n' "${1:-demo}"
