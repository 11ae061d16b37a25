#!/bin/bash
# Run one ingest on hosts reached by SSH, with the scheduler and the client here. The arguments are those of
# `gdspipe ingest`; README.md lists the variables.
#
#   HOSTS="gpu1 gpu2" WORKERS_PER_HOST=8 INTERFACE=eth0 TLS_DIR=~/gdspipe-tls \
#       cluster/ssh.sh /mnt/nvme/clicks --out /shared/clicks
set -euo pipefail
read -rd '' -a hosts <<<"${HOSTS:?name the worker hosts, separated by spaces}" || true
: "${INTERFACE:?name the network interface that joins the hosts, such as eth0}"
: "${WORKERS_PER_HOST:?say how many GPUs each host has}"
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

# A remote shell activates no environment, so the command goes by its full path.
worker=("$(command -v gdspipe)" worker "$address" "${network[@]}" "${keys[@]}")
worker+=(--workers "$WORKERS_PER_HOST" --engine "$ENGINE" --io "$IO")
for host in "${hosts[@]}"; do
    # With a terminal (-tt), the workers are hung up on when the connection ends.
    ssh -tt -o BatchMode=yes "$host" "exec ${worker[*]@Q}" </dev/null >&2 &
done

gdspipe ingest --scheduler "$address" --workers $((${#hosts[@]} * WORKERS_PER_HOST)) --engine "$ENGINE" --io "$IO" "$@"
