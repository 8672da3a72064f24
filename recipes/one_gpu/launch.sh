#!/usr/bin/env bash
# DeepSeek-V4-Flash with attention on one GPU, and the experts in this machine's memory. See ../README.md.
set -euo pipefail
# shellcheck source=recipes/common.sh
source "$(dirname "$(readlink -f "$0")")/../common.sh"

MODEL_PATH=${MODEL_PATH:-deepseek-ai/DeepSeek-V4-Flash}
prepare "[MODEL_PATH=MODEL] [SMOKE=1] $0" "$@"
start cleave --port "$api_port" --device cuda --ffn-device cpu --ffn-ranks "${FFN_RANKS:-1}"
watch_over
