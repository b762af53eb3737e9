# Alerts to start from. They expect the nodes to be scraped under the job `actormesh`.
groups:
  - name: actormesh
    rules:
      - alert: ActormeshNodeDown
        expr: up{job="actormesh"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: '{{ $labels.instance }} does not answer' }

      - alert: ActormeshPublishesFail
        expr: sum by (instance, code) (rate(actormesh_refused_events_total{code=~"UNAVAILABLE|DISK_FULL|INTERNAL"}[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: '{{ $labels.instance }} refuses events with {{ $labels.code }}' }

      # A counter has no series before its first event, which `increase` alone would miss.
      - alert: ActormeshEventsLostToRetention
        expr: >
          increase(actormesh_retention_lost_events_total[15m]) > 0
          or (actormesh_retention_lost_events_total unless actormesh_retention_lost_events_total offset 15m)
        labels: { severity: critical }
        annotations: { summary: 'Retention removed unread events of {{ $labels.topic }}' }

      - alert: ActormeshDeadLetters
        expr: >
          increase(actormesh_dead_letters_total[15m]) > 0
          or (actormesh_dead_letters_total unless actormesh_dead_letters_total offset 15m)
        labels: { severity: warning }
        annotations: { summary: 'Events of {{ $labels.topic }} were dead-lettered' }

      # Without the instance, so that a hand-off does not start the wait again.
      - alert: ActormeshConsumerBehind
        expr: max by (tenant, topic, name) (actormesh_subscription_oldest_unacked_age_seconds) > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          { summary: '{{ $labels.name }} is over ten minutes behind on {{ $labels.topic }}' }

      - alert: ActormeshKeysBlocked
        expr: max by (tenant, topic, name) (actormesh_subscription_blocked_keys) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: 'Keys of {{ $labels.name }} wait for an operator' }

      - alert: ActormeshMailboxStuck
        expr: min_over_time(actormesh_mailbox_depth[10m]) > 1000
        labels: { severity: warning }
        annotations: { summary: '{{ $labels.instance }} holds events that are on no other disk' }

      - alert: ActormeshRestarts
        expr: increase(actormesh_worker_restarts_total[15m]) > 2
        labels: { severity: warning }
        annotations: { summary: 'Workers of {{ $labels.instance }} keep being replaced' }

      - alert: ActormeshShardsFlap
        expr: increase(actormesh_shard_takeovers_total[15m]) > 512
        labels: { severity: warning }
        annotations: { summary: 'Shards keep moving to {{ $labels.instance }}' }

      - alert: ActormeshDiskLow
        expr: actormesh_disk_free_bytes < 2 * 1024 * 1024 * 1024
        for: 5m
        labels: { severity: warning }
        annotations: { summary: '{{ $labels.instance }} has under 2 GiB of disk left' }
