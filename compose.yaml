# Three etcd members and two daemons, with TLS throughout. The daemons are at 127.0.0.1:7460 and 7461.
#
#   scripts/make-secrets secrets etcd-1 etcd-2 etcd-3
#   docker compose up --build --detach
#   . secrets/env && trimtab status

x-etcd: &etcd
  image: ${ETCD_IMAGE:-gcr.io/etcd-development/etcd:v3.5.33}
  restart: unless-stopped
  secrets: [ca, cert, key]

x-etcd-settings: &etcd-settings
  ETCD_DATA_DIR: /data
  ETCD_INITIAL_CLUSTER: etcd-1=https://etcd-1:2380,etcd-2=https://etcd-2:2380,etcd-3=https://etcd-3:2380
  ETCD_LISTEN_CLIENT_URLS: https://0.0.0.0:2379
  ETCD_CERT_FILE: /run/secrets/cert
  ETCD_KEY_FILE: /run/secrets/key
  ETCD_TRUSTED_CA_FILE: /run/secrets/ca
  ETCD_CLIENT_CERT_AUTH: "true"
  ETCD_LISTEN_PEER_URLS: https://0.0.0.0:2380
  ETCD_PEER_CERT_FILE: /run/secrets/cert
  ETCD_PEER_KEY_FILE: /run/secrets/key
  ETCD_PEER_TRUSTED_CA_FILE: /run/secrets/ca
  ETCD_PEER_CLIENT_CERT_AUTH: "true"

x-daemon: &daemon
  build: .
  restart: unless-stopped
  depends_on: [etcd-1, etcd-2, etcd-3]
  read_only: true
  secrets: [ca, cert, key, tokens]

x-daemon-settings: &daemon-settings
  TRIMTAB_TLS_CERT: /run/secrets/cert
  TRIMTAB_TLS_KEY: /run/secrets/key
  TRIMTAB_TOKEN_FILE: /run/secrets/tokens
  TRIMTAB_ETCD: https://etcd-1:2379,https://etcd-2:2379,https://etcd-3:2379
  TRIMTAB_ETCD_CA_FILE: /run/secrets/ca
  TRIMTAB_ETCD_CERT: /run/secrets/cert
  TRIMTAB_ETCD_KEY: /run/secrets/key
  TRIMTAB_COMPACT: "true"
  TRIMTAB_LOG_FORMAT: json

services:
  etcd-1:
    <<: *etcd
    volumes: ["etcd-1:/data"]
    environment:
      <<: *etcd-settings
      ETCD_NAME: etcd-1
      ETCD_ADVERTISE_CLIENT_URLS: https://etcd-1:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: https://etcd-1:2380
  etcd-2:
    <<: *etcd
    volumes: ["etcd-2:/data"]
    environment:
      <<: *etcd-settings
      ETCD_NAME: etcd-2
      ETCD_ADVERTISE_CLIENT_URLS: https://etcd-2:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: https://etcd-2:2380
  etcd-3:
    <<: *etcd
    volumes: ["etcd-3:/data"]
    environment:
      <<: *etcd-settings
      ETCD_NAME: etcd-3
      ETCD_ADVERTISE_CLIENT_URLS: https://etcd-3:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: https://etcd-3:2380
  trimtab-1:
    <<: *daemon
    ports: ["127.0.0.1:7460:7460"]
    environment: {<<: *daemon-settings, TRIMTAB_NAME: trimtab-1}
  trimtab-2:
    <<: *daemon
    ports: ["127.0.0.1:7461:7460"]
    environment: {<<: *daemon-settings, TRIMTAB_NAME: trimtab-2}

secrets:
  ca: {file: secrets/ca.pem}
  cert: {file: secrets/cert.pem}
  key: {file: secrets/key.pem}
  tokens: {file: secrets/tokens}

volumes:
  etcd-1:
  etcd-2:
  etcd-3:
