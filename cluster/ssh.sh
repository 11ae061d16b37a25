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

# A remote shell activates no environment, so the command goes by its full path.
worker=("$(command -v gdspipe)" worker "$address" "${network[@]}" "${keys[@]}")
worker+=(--workers "$WORKERS_PER_HOST" --engine "$ENGINE" --io "$IO")
for host in "${hosts[@]}"; do
    # With a terminal (-tt), the workers are hung up on when the connection ends.
    {
        ssh -tt -o BatchMode=yes -o LogLevel=ERROR "$host" "exec ${worker[*]@Q}" </dev/null &
        trap 'kill $!' TERM
        wait $! || echo "Workers failed on $host."
    } &>"$scratch/said" &
done

# Give up at once if a host's workers cannot start. If one is only slow, the ingest waits for it.
exec 3<"$scratch/said"
joined=0
while ((joined < ${#hosts[@]})) && read -r -t 30 -u 3 line; do
    echo "$line" >&2
    case $line in
    "Joined the scheduler"*) joined=$((joined + 1)) ;;
    "Workers failed"*) exit 1 ;;
    esac
done
cat <&3 >&2 &
relay=$!

gdspipe ingest --scheduler "$address" --workers $((${#hosts[@]} * WORKERS_PER_HOST)) --engine "$ENGINE" --io "$IO" "$@"
