#!/bin/bash
# Make a private authority and one certificate for a cluster: make-certs.sh FOLDER
# Dask checks who signed a certificate, not the host name in it, so the scheduler, workers and client can share one.
set -euo pipefail
folder=${1:?usage: make-certs.sh FOLDER}
umask 077
mkdir "$folder" # Never replace the keys of a running cluster.
cd "$folder"
trap 'rm -f ca-key.pem' EXIT # With its key gone, the authority can sign nothing else.

new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
openssl req -x509 "${new_key[@]}" -keyout ca-key.pem -subj /CN=gdspipe-ca -days 365 -out ca.pem
openssl req "${new_key[@]}" -keyout key.pem -subj /CN=gdspipe |
    openssl x509 -req -CA ca.pem -CAkey ca-key.pem -set_serial 1 -days 365 -out cert.pem
