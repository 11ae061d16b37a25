#!/bin/bash
# Ingest and then train, in one Slurm allocation. Before `--` stand the arguments of `gdspipe ingest`, and after it a
# PyTorch script with its own. README.md lists the variables.
#
#   sbatch --nodes=4 cluster/train.sbatch /mnt/nvme/clicks --out /shared/clicks -- train.py /shared/clicks
#
#SBATCH --job-name=gdspipe-train
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --open-mode=append
set -euo pipefail
: "${INTERFACE:?name the network interface that joins the nodes, such as ib0}"
: "${WORKERS_PER_HOST:=${SLURM_GPUS_ON_NODE:?ask for GPUs, or set WORKERS_PER_HOST}}"
: "${INGEST_SCRIPT:=cluster/slurm.sbatch}" # Slurm runs a copy of this file, so it cannot look beside itself.

ingest=()
while (($#)) && [[ $1 != -- ]]; do
    ingest+=("$1")
    shift
done
if (($# < 2)); then
    echo "Name the training script after --, as in: SOURCE --out DIR -- train.py DIR" >&2
    exit 2
fi
shift
read -r _ _ address < <(ip -4 -brief address show dev "$INTERFACE")

# Its workers have left, and freed the GPUs, when it returns. After a finished ingest it reads nothing again.
bash "$INGEST_SCRIPT" "${ingest[@]}"

export GLOO_SOCKET_IFNAME=$INTERFACE NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-$INTERFACE}
# One task a node starts that node's ranks. This script runs on the first node, where they meet.
# shellcheck disable=SC2016 # Each node expands its own SLURM_NODEID.
srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --cpu-bind=none --kill-on-bad-exit=1 \
    bash -c 'exec torchrun --node-rank "$SLURM_NODEID" "$@"' torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$WORKERS_PER_HOST" \
    --master-addr "${address%%/*}" --master-port $((20000 + SLURM_JOB_ID % 10000)) "$@"
