#!/usr/bin/env bash
# One role of DeepSeek-V4-Flash W8A8: attention as 4 replicas of 2 ranks, or the 8 FFN ranks. See README.md.
set -euo pipefail
# shellcheck source=recipes/common.sh
source "$(dirname "$(readlink -f "$0")")/../common.sh"

usage="usage: MODEL_PATH=FOLDER LOCAL_IP=ADDRESS NIC_NAME=INTERFACE $0 attention|ffn"
case $* in
  attention | ffn) role=$1 ;;
  -h | --help) echo "$usage" && exit 0 ;;
  *) say "$usage" && exit 2 ;;
esac
require MODEL_PATH "the folder of the checkpoint"
require LOCAL_IP "this machine's address"
require NIC_NAME "the interface that has LOCAL_IP"
config=$MODEL_PATH/config.json
afd_host=${AFD_HOST:-$LOCAL_IP}

# config_value KEY prints the first number or string under that key.
config_value() {
  tr -d ' \t\r\n' <"$config" | sed -E 's/[{,]/\n/g' | sed -nE "s/^\"$1\":\"?([^\"}]*).*/\1/p" | sed -n 1p
}

check_model() {
  [[ -f $config ]] || die "$config does not exist; set MODEL_PATH to the folder of the checkpoint"
  [[ $(config_value model_type) == deepseek_v4 ]] ||
    die "$config has the model_type '$(config_value model_type)', and this recipe is for deepseek_v4"
  [[ $(config_value quant_method) == compressed-tensors || -f $MODEL_PATH/quant_model_description.json ]] ||
    say "warning: $MODEL_PATH is no W8A8 checkpoint; it runs as it is stored"
}

# Cleave uses the interface that has its address, so the two must agree.
check_interface() {
  grep -qE "^ *$NIC_NAME:" /proc/net/dev || die "NIC_NAME is $NIC_NAME, but there is no such interface"
  command -v ip >/dev/null || return 0
  [[ $(ip -brief address show dev "$NIC_NAME") == *" $LOCAL_IP/"* ]] ||
    die "$NIC_NAME does not have the address $LOCAL_IP; check NIC_NAME and LOCAL_IP"
}

# Whichever role starts first makes the file. A link appears whole or not at all, so the two cannot race.
make_token_file() {
  local draft
  (umask 077 && mkdir -p "$(dirname "$1")")
  draft=$(mktemp "$1.XXXXXX")
  new_token >"$draft"
  ln -T "$draft" "$1" 2>/dev/null || true
  rm "$draft"
}

load_token() {
  local file=${TOKEN_FILE:-$HOME/.local/state/cleave/cluster-token}
  if [[ ! -e $file ]]; then
    [[ $afd_host == "$LOCAL_IP" ]] || die "copy $file from $afd_host, or set CLEAVE_CLUSTER_TOKEN on both machines"
    make_token_file "$file"
  fi
  [[ -f $file && -s $file && -O $file && $(stat -c %a "$file") == ?00 ]] ||
    die "$file must be a file with a secret that only you can read; remove it, or chmod it to 600"
  CLEAVE_CLUSTER_TOKEN=$(<"$file")
}

check_model
check_interface
[[ -n ${CLEAVE_CLUSTER_TOKEN:-} ]] || load_token
export CLEAVE_CLUSTER_TOKEN
find_cleave

flags=(--role "$role" --afd-host "$afd_host" --afd-port "${AFD_PORT:-1239}" --ffn-ranks 8)
if [[ $role == attention ]]; then
  positions=$(config_value max_position_embeddings)
  [[ $positions =~ ^[0-9]+$ ]] && ((positions < 70000)) || positions=70000
  flags+=(
    --host "${API_HOST:-$LOCAL_IP}" --port "${ATTENTION_PORT:-8000}" --served-model-name deepseek_v4_flash
    --data-parallel-size 4 --tensor-parallel-size 2
    --stages 2 --stage-split token --wire-quant int8 --window-size "${WINDOW_SIZE:-4GiB}"
    --max-model-len "${MAX_MODEL_LEN:-$positions}" --max-num-seqs "${MAX_NUM_SEQS:-128}"
    --max-num-batched-tokens "${MAX_NUM_BATCHED_TOKENS:-65536}"
  )
fi
read -ra extra_flags <<<"${EXTRA_ARGS:-}"
exec "$CLEAVE" serve "$MODEL_PATH" "${flags[@]}" "${extra_flags[@]}"
