#!/usr/bin/env bash
# Two attention and two FFN ranks on this machine, as two commands that join each other. See ../README.md.
set -euo pipefail
# shellcheck source=recipes/common.sh
source "$(dirname "$(readlink -f "$0")")/../common.sh"

usage="usage: MODEL_PATH=MODEL [SMOKE=1] $0"
case $* in
  "") ;;
  -h | --help) echo "$usage" && exit 0 ;;
  *) say "$usage" && exit 2 ;;
esac
require MODEL_PATH "a folder or a Hugging Face name"
find_cleave
logs=${LOG_DIR:-.}
api_port=${API_PORT:-8000}
url=http://127.0.0.1:$api_port
read -ra extra_flags <<<"${EXTRA_ARGS:-}"
authorization=()
if [[ -n ${API_KEY:-} ]]; then
  extra_flags+=(--api-key "$API_KEY")
  authorization=(-H "Authorization: Bearer $API_KEY")
fi
# Other users of this machine can reach its loopback too.
export CLEAVE_CLUSTER_TOKEN=${CLEAVE_CLUSTER_TOKEN:-$(new_token)}
pids=()

# start ROLE FLAG...
start() {
  : >"$logs/$1.log"
  "$CLEAVE" serve "$MODEL_PATH" --role "$1" --afd-port "${AFD_PORT:-1239}" --ffn-ranks 2 "${@:2}" \
    "${extra_flags[@]}" >>"$logs/$1.log" 2>&1 &
  pids+=($!)
}

stop() {
  kill "${pids[@]}" 2>/dev/null || true
  wait
}

check_roles() {
  local pid
  for pid in "${pids[@]}"; do
    kill -0 "$pid" 2>/dev/null && continue
    grep -h '^error: ' "$logs"/{attention,ffn}.log >&2 || true
    die "a role has ended; see $logs/attention.log and $logs/ffn.log"
  done
}

ask() { curl --silent --fail --noproxy '*' "${authorization[@]}" "$@"; }

# The log tells our server from another that has the port.
wait_until_ready() {
  local timeout=${READY_TIMEOUT:-3600}
  until grep -q '^Serving ' "$logs/attention.log" && ask --max-time 5 "$url/health" >/dev/null; do
    check_roles
    ((SECONDS < timeout)) || die "not ready after $timeout s; see $logs/attention.log, or raise READY_TIMEOUT"
    sleep 0.2
  done
}

mkdir -p "$logs"
trap stop EXIT
trap 'exit 0' INT TERM
start attention --data-parallel-size 2 --port "$api_port"
start ffn
wait_until_ready

ask --show-error "$url/v1/completions" -H 'Content-Type: application/json' \
  -d '{"prompt": "The capital of France is", "max_tokens": 16, "temperature": 0}' || die "the smoke request failed"
echo
[[ ${SMOKE:-0} == 0 ]] || exit 0

echo "Serving at $url; Ctrl-C stops it."
wait -n || true
check_roles
