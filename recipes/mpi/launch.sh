#!/usr/bin/env bash
# A cluster under Open MPI's mpirun: attention on the first host, and an FFN rank on each other. See ../README.md.
set -euo pipefail
# shellcheck source=recipes/common.sh
source "$(dirname "$(readlink -f "$0")")/../common.sh"

usage="usage: $0 MODEL ATTENTION_HOST,FFN_HOST[,FFN_HOST...] [FLAG...]"
[[ $* != -h && $* != --help ]] || { echo "$usage" && exit 0; }
IFS=, read -ra hosts <<<"${2:-}"
((${#hosts[@]} > 1)) || { say "$usage" && exit 2; }
find_cleave
export CLEAVE_CLUSTER_TOKEN=${CLEAVE_CLUSTER_TOKEN:-$(new_token)}

serve=("$CLEAVE" serve "$1" --afd-host "${hosts[0]}" --ffn-ranks $((${#hosts[@]} - 1)) "${@:3}")
# -x with a bare name keeps the token off the command line.
programs=(-np 1 --host "${hosts[0]}" -x CLEAVE_CLUSTER_TOKEN "${serve[@]}" --role attention)
for host in "${hosts[@]:1}"; do
  programs+=(: -np 1 --host "$host" -x CLEAVE_CLUSTER_TOKEN "${serve[@]}" --role ffn --local-ranks 1)
done
# Unbound, because each command uses all of its host's cores. Oversubscribed, so that a host may be named twice.
exec mpirun --bind-to none --oversubscribe "${programs[@]}"
