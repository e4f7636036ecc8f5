#!/bin/sh
# Makes an authority and one certificate for all the services: sh make-certificates.sh FOLDER [NAME_OR_ADDRESS...]
# Run it again to renew the certificate under the same authority. Keep ca.key out of the cluster.
set -eu
umask 077
mkdir -p "${1:?give a folder, and then any further names or IP addresses}" && cd "$1" && shift
names=DNS:localhost,IP:127.0.0.1
for name in orchestrator classifier explainer generator encoder gateway triton; do
  names="$names,DNS:alterscope-$name,DNS:alterscope-$name.alterscope.svc"
done
for name in "$@"; do
  case $name in
    *:*) kind=IP ;;
    *[!0-9.]*) kind=DNS ;;
    *) kind=IP ;;
  esac
  names="$names,$kind:$name"
done

request="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
[ -e ca.key ] || $request -days 3650 -subj "/CN=Alterscope authority" -keyout ca.key -out ca.crt \
  -addext keyUsage=critical,keyCertSign
$request -days 365 -subj /CN=alterscope -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt \
  -addext "subjectAltName=$names" -addext basicConstraints=critical,CA:FALSE \
  -addext extendedKeyUsage=serverAuth,clientAuth
