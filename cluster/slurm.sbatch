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

export DASK_LOGGING__DISTRIBUTED=${DASK_LOGGING__DISTRIBUTED:-warning}
scratch=$(mktemp -d)
mkfifo "$scratch/said"
stop() { # A scheduler that closes sends its workers home, so only those that are stuck need a signal.
    if [[ ${relay-} ]] && kill "$relay" 2>/dev/null; then
        cat <&3 >/dev/null & # As they leave, they may complain that the scheduler has gone.
    fi
    kill %1 2>/dev/null || true
    for _ in {1..100}; do
        [[ $(jobs -rp) ]] || break
        sleep 0.1
    done
    jobs -rp | xargs -r kill 2>/dev/null || true
    wait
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
# shellcheck disable=SC2016 # Each node expands its own HOSTNAME.
srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --cpu-bind=none --kill-on-bad-exit=0 --wait=0 --no-kill \
    bash -c 'gdspipe worker "$@" || echo "Workers failed on $HOSTNAME."' worker "$address" "${network[@]}" "${keys[@]}" \
    --workers "$WORKERS_PER_HOST" --engine "$ENGINE" --io "$IO" &>"$scratch/said" &

# Give up at once if a host's workers cannot start. If one is only slow, the ingest waits for it.
exec 3<"$scratch/said"
joined=0
while ((joined < SLURM_JOB_NUM_NODES)) && read -r -t 30 -u 3 line; do
    echo "$line" >&2
    case $line in
    "Joined the scheduler"*) joined=$((joined + 1)) ;;
    "Workers failed"*) exit 1 ;;
    esac
done
cat <&3 >&2 &
relay=$!

gdspipe ingest --scheduler "$address" --workers $((SLURM_JOB_NUM_NODES * WORKERS_PER_HOST)) \
    --engine "$ENGINE" --io "$IO" "$@"
