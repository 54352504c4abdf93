#!/usr/bin/env bash
# Spreads an evaluation over processes, on GPUs or CPUs:
#   tools/dist_test.sh CONFIG [CHECKPOINT] PROCESSES [options of tools/test.py]
# On several machines, set NNODES, NODE_RANK, MASTER_ADDR and PORT, and share the work directory.
set -euo pipefail

model=()
while [[ $# -gt 0 && ! $1 =~ ^[0-9]+$ && ${#model[@]} -lt 2 ]]; do
  model+=("$1")
  shift
done
if [[ ${#model[@]} -eq 0 || ! ${1:-} =~ ^[0-9]+$ ]]; then
  echo "usage: $0 CONFIG [CHECKPOINT] PROCESSES [options]" >&2
  exit 2
fi

exec "${PYTHON:-python}" -m torch.distributed.run \
  --nnodes "${NNODES:-1}" --node_rank "${NODE_RANK:-0}" --nproc_per_node "$1" \
  --master_addr "${MASTER_ADDR:-127.0.0.1}" --master_port "${PORT:-29500}" \
  "$(dirname "$0")/test.py" "${model[@]}" --launcher pytorch "${@:2}"
