# Three NATS servers and three nodes. `npm run cluster` runs this file without containers.
name: actormesh

x-nats: &nats
  image: nats:2.14-alpine
  command: [--config, /etc/nats/actormesh.conf]
  restart: unless-stopped

# nats-server reads each variable as it would its config file, hence the inner quotes.
x-nats-environment: &nats-environment
  NATS_LISTEN: '"0.0.0.0:4222"'
  NATS_CLUSTER_LISTEN: '"0.0.0.0:6222"'
  NATS_MONITOR: '"0.0.0.0:8222"'
  NATS_STORE: '"/data"'
  NATS_ROUTE_1: '"nats://nats-1:6222"'
  NATS_ROUTE_2: '"nats://nats-2:6222"'
  NATS_ROUTE_3: '"nats://nats-3:6222"'

x-node: &node
  build: .
  command:
    - serve
    - --host=0.0.0.0
    # Anyone who reaches a node gets in. That is safe only because the ports below are published on
    # loopback. Before you publish one further, drop this and configure security.gate.principals.
    - --open
    - --port=10105
    - --data=/data
    - --config=/etc/actormesh.yaml
    - --nats=nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222
  depends_on: [nats-1, nats-2, nats-3]
  restart: unless-stopped
  stop_grace_period: 30s

x-node-environment: &node-environment
  ACTORMESH_SECURITY_GATE_ADMIN_TOKEN: ${ACTORMESH_SECURITY_GATE_ADMIN_TOKEN:-}
  ACTORMESH_STORAGE_NATS_MONITOR_URLS: http://nats-1:8222,http://nats-2:8222,http://nats-3:8222

services:
  nats-1:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: nats-1 }
    volumes: ['nats-1:/data', './docker/nats.conf:/etc/nats/actormesh.conf:ro']
  nats-2:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: nats-2 }
    volumes: ['nats-2:/data', './docker/nats.conf:/etc/nats/actormesh.conf:ro']
  nats-3:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: nats-3 }
    volumes: ['nats-3:/data', './docker/nats.conf:/etc/nats/actormesh.conf:ro']

  node-1:
    <<: *node
    environment: { <<: *node-environment, ACTORMESH_RUNTIME_NODE_ID: node-1 }
    volumes: ['node-1:/data', './docker/actormesh.yaml:/etc/actormesh.yaml:ro']
    ports: ['127.0.0.1:10105:10105']
  node-2:
    <<: *node
    environment: { <<: *node-environment, ACTORMESH_RUNTIME_NODE_ID: node-2 }
    volumes: ['node-2:/data', './docker/actormesh.yaml:/etc/actormesh.yaml:ro']
    ports: ['127.0.0.1:10106:10105']
  node-3:
    <<: *node
    environment: { <<: *node-environment, ACTORMESH_RUNTIME_NODE_ID: node-3 }
    volumes: ['node-3:/data', './docker/actormesh.yaml:/etc/actormesh.yaml:ro']
    ports: ['127.0.0.1:10107:10105']

volumes:
  nats-1:
  nats-2:
  nats-3:
  node-1:
  node-2:
  node-3:
