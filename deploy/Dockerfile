# docker build -f deploy/Dockerfile -t alterscope:0.1.0-cpu .
# docker build -f deploy/Dockerfile -t alterscope:0.1.0-gpu --build-arg EXTRA=gpu .
# docker build -f deploy/Dockerfile -t alterscope:0.1.0-lite --build-arg EXTRA=lite .
# CUDA's libraries come with the torch wheel, and the driver from the node.
# The full image has the compiler that pyjpegls needs, which has no wheel for this Python.
FROM python:3.14 AS build
ARG EXTRA=cpu
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY clients clients
COPY services services
RUN python -m venv /opt/alterscope && /opt/alterscope/bin/pip install --no-cache-dir ".[${EXTRA}]"

FROM python:3.14-slim
ARG EXTRA=cpu
# The Triton language compiles a launcher in C for each GPU kernel, when it first runs.
# hadolint ignore=DL3008
RUN if [ "$EXTRA" = gpu ]; then \
      apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*; \
    fi
COPY --from=build /opt/alterscope /opt/alterscope
RUN useradd --uid 10001 --home-dir /tmp alterscope && install -d -o 10001 -m 700 /mnt/spool /mnt/cache
ENV PATH=/opt/alterscope/bin:$PATH ALTERSCOPE_CACHE=/mnt/cache NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV TRITON_CACHE_DIR=/mnt/cache/triton
ENV GLIBC_TUNABLES=glibc.malloc.hugetlb=1
USER 10001
ENTRYPOINT ["alterscope"]
CMD ["--help"]
