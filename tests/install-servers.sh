#!/bin/bash
# Installs the servers that the tests use, on Debian, as root: bash tests/install-servers.sh .venv/servers
# A test whose server is missing skips, and under CI=true it fails.
set -euo pipefail
home=$(realpath -m "$1")
mkdir -p "$home"

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
  chromium dcmtk dicom3tools iproute2 openssl orthanc orthanc-dicomweb prometheus python3-dev python3-venv \
  default-jdk-headless libgeronimo-annotation-1.3-spec-java libgoogle-common-protos-java libgrpc-java libguava-java \
  libnetty-java libnetty-tcnative-java libperfmark-java libprotobuf-java \
  protobuf-compiler protobuf-compiler-grpc-java-plugin > /dev/null

[ -x "$home/kubernetes/bin/kubectl" ] ||
  micromamba create -q -y -p "$home/kubernetes" -c conda-forge etcd kubernetes-client kubernetes-server

# Triton's Python backend is built for Debian's older Python, and returns empty tensors under NumPy 2,
# so it has an environment of its own.
if [ ! -e "$home/triton/server" ]; then
  /usr/bin/python3 -m venv "$home/triton"
  "$home/triton/bin/pip" install -q 'numpy<2' onnxruntime
  "$home/triton/bin/pip" install -q --no-deps nvidia-pytriton==0.7.0
  server=$(echo "$home"/triton/lib/python*/site-packages/pytriton/tritonserver)
  version=$(/usr/bin/python3 -c 'import sys; print(*sys.version_info[:2], sep=".")')
  cp "$server/python_backend_stubs/$version/triton_python_backend_stub" "$server/backends/python/"
  ln -s "$server" "$home/triton/server"
fi
