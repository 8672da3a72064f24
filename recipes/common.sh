# shellcheck shell=bash
# What the recipes share.

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

# require VARIABLE MEANING
require() { [[ -n ${!1:-} ]] || die "set $1 to $2"; }

# Sets CLEAVE to this checkout's program, built if it must be, unless it names another already.
find_cleave() {
  [[ -z ${CLEAVE:-} ]] || return 0
  local root
  root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
  CLEAVE=$root/build/cleave
  [[ -x $CLEAVE ]] || "$root/run" --version >&2
}

new_token() { od -An -N32 -tx1 /dev/urandom | tr -d ' \n'; }
