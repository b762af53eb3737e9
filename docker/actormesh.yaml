# What the three nodes of docker-compose.yml have in common.
storage:
  nats:
    cluster: default
    replicas: 3
security:
  gate:
    # The names by which other services of the compose file can call the nodes.
    allowedHosts: [node-1, node-2, node-3]
