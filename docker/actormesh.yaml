# What the three nodes of docker-compose.yml have in common.
storage:
  nats:
    cluster: default
    replicas: 3
