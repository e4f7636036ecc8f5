# A trial on one machine: ORTHANC_PASSWORD=... docker compose up
# Orthanc is at http://localhost:8042 (user `alterscope`), and Prometheus at http://localhost:9090.
services:
  gateway:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [gateway, --config=/mnt/config/gateway.toml]
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    tmpfs: [/tmp]
    volumes: [./gateway.toml:/mnt/config/gateway.toml:ro, spool:/mnt/spool, cache:/mnt/cache]
  orthanc:
    image: orthancteam/orthanc:24.10.1
    ports: [127.0.0.1:8042:8042]
    environment:
      ORTHANC__REGISTERED_USERS: '{"alterscope": "${ORTHANC_PASSWORD:?choose a password}"}'
      ORTHANC__DICOM_MODALITIES: '{"alterscope": ["ALTERSCOPE", "gateway", 11112]}'
      ORTHANC__LUA_SCRIPTS: '["/etc/orthanc/forward.lua"]'
    volumes: [./forward.lua:/etc/orthanc/forward.lua:ro, orthanc:/var/lib/orthanc/db]
  prometheus:
    image: prom/prometheus:v2.55.1
    ports: [127.0.0.1:9090:9090]
    volumes: [../prometheus:/etc/prometheus:ro]
volumes:
  spool:
  cache:
  orthanc:
