#!/bin/bash
# Run one ingest on a Slurm allocation. The arguments are those of `gdspipe ingest`; README.md lists the variables.
#
#   INTERFACE=ib0 TLS_DIR=~/gdspipe-tls sbatch --nodes=4 cluster/slurm.sbatch /mnt/nvme/clicks --out /shared/clicks
#
#SBATCH --job-name=gdspipe
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=01:00:00
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail
: "${INTERFACE:?name the network interface that joins the nodes, such as ib0}"
: "${WORKERS_PER_HOST:=${SLURM_GPUS_ON_NODE:?ask for GPUs, or set WORKERS_PER_HOST}}"
: "${PROTOCOL:=tls}" "${ENGINE:=gpu}" "${IO:=auto}"

network=(--interface "$INTERFACE" --protocol "$PROTOCOL")
keys=()
if [[ $PROTOCOL == tls ]]; then
    TLS_DIR=$(realpath -es "${TLS_DIR:?name the folder that make-certs.sh made}")
    keys=(--tls-ca-file "$TLS_DIR/ca.pem" --tls-cert "$TLS_DIR/cert.pem" --tls-key "$TLS_DIR/key.pem")
    # The scheduler takes its keys as the client does, because it refuses --interface beside --tls-cert.
    export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$TLS_DIR/ca.pem
    export DASK_DISTRIBUTED__COMM__TLS__{SCHEDULER,CLIENT}__CERT="$TLS_DIR/cert.pem"
    export DASK_DISTRIBUTED__COMM__TLS__{SCHEDULER,CLIENT}__KEY="$TLS_DIR/key.pem"
fi

scratch=$(mktemp -d)
stop() { # The workers first, so that they leave in good order.
    for job in $(jobs -p | tac); do
        kill "$job" 2>/dev/null || continue
        wait "$job" || true
    done
    rm -r "$scratch"
}
trap stop EXIT

dask scheduler "${network[@]}" --port 0 --dashboard-address 127.0.0.1:8787 --scheduler-file "$scratch/scheduler" &
until address=$(grep -so -m 1 "$PROTOCOL://[^\"]*" "$scratch/scheduler"); do
    kill -0 $! # Give up if the scheduler did.
    sleep 0.2
done

# One task a node, with all its cores and GPUs: gdspipe pins each worker beside its own GPU.
# A failed node ends the run unless both the job and this step have --no-kill.
srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --cpu-bind=none --kill-on-bad-exit=0 --wait=0 --no-kill \
    gdspipe worker "$address" "${network[@]}" "${keys[@]}" \
    --workers "$WORKERS_PER_HOST" --engine "$ENGINE" --io "$IO" >&2 &

gdspipe ingest --scheduler "$address" --workers $((SLURM_JOB_NUM_NODES * WORKERS_PER_HOST)) \
    --engine "$ENGINE" --io "$IO" "$@"
