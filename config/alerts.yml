# Prometheus alert rules. They assume that each replica's /metrics is scraped as job "triply".
# docs/monitoring.md says what to do about each.
groups:
  - name: triply
    rules:
      - alert: TriplyHasNoLeader
        expr: max by (job) (triply_raft_has_leader) == 0
        for: 15s
        labels: { severity: page }
        annotations:
          summary: No replica has a leader. Containers run on, but nothing new starts.
          runbook: docs/monitoring.md#triplyhasnoleader

      - alert: TriplyUnreachable
        expr: max by (job) (up{job="triply"}) == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Prometheus reaches no replica, so no other alert can fire.
          runbook: docs/monitoring.md#triplyunreachable

      - alert: TriplyStateDiverged
        expr: max by (job, member) (triply_raft_member_diverged) == 1
        labels: { severity: page }
        annotations:
          summary: The state of {{ $labels.member }} differs from the others'.
          runbook: docs/monitoring.md#triplystatediverged

      - alert: TriplyInvariantBroken
        expr: triply_broken_invariants_total > 0
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} has met a bug in Triply, which is in its log."
          runbook: docs/monitoring.md#triplyinvariantbroken

      - alert: TriplyReplicaDown
        # A replica that is cut off has no leader, and still reports itself as up.
        expr: max by (job, member) (triply_raft_member_up and on (job, instance) triply_raft_has_leader == 1) == 0
        for: 2m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.member }} does not answer, so the cluster can take one failure fewer."
          runbook: docs/monitoring.md#triplyreplicadown

      - alert: TriplyReplicaNotScraped
        expr: up{job="triply"} == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} gives no metrics. If it leads, no alert on nodes, queues, tokens or latency can fire."
          runbook: docs/monitoring.md#triplyreplicanotscraped

      - alert: TriplySchedulerSilent
        expr: triply_scheduler_up == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The scheduler of {{ $labels.instance }} does not answer. If it leads, nothing new starts."
          runbook: docs/monitoring.md#triplyschedulersilent

      - alert: TriplyReplicaLags
        expr: max by (job, member) (triply_raft_member_lag_entries) > 10000
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.member }} is not keeping up with the log."
          runbook: docs/monitoring.md#triplyreplicalags

      - alert: TriplyReplicaDiskLow
        expr: min by (job, member) (triply_raft_member_free_disk_bytes) < 2e9
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.member }} has under 2 GB free, and stops when its disk is full."
          runbook: docs/monitoring.md#triplyreplicadisklow

      - alert: TriplyLeaderFlaps
        expr: max by (job) (increase(triply_raft_leader_changes_total[15m])) > 3
        labels: { severity: ticket }
        annotations:
          summary: The leader keeps changing.
          runbook: docs/monitoring.md#triplyleaderflaps

      - alert: TriplyCommitsSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(triply_commit_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: One commit in a hundred takes over half a second.
          runbook: docs/monitoring.md#triplycommitsslow

      - alert: TriplyPlansSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(triply_plan_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: One plan in a hundred takes over a second.
          runbook: docs/monitoring.md#triplyplansslow

      - alert: TriplyNodesUnusable
        expr: |
          sum by (job) (triply_nodes{state=~"lost|unhealthy"} and on (instance) triply_raft_leader == 1)
          > 0.1 * sum by (job) (triply_nodes and on (instance) triply_raft_leader == 1)
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Over a tenth of the nodes are lost or unhealthy.
          runbook: docs/monitoring.md#triplynodesunusable

      - alert: TriplyQueueStarved
        expr: |
          (triply_queue_applications{state="waiting"} > 0)
          and on (instance, queue) triply_queue_allocated{resource="memory-mb"} == 0
          and on (instance) triply_raft_leader == 1
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: Applications wait in {{ $labels.queue }}, and nothing runs there.
          runbook: docs/monitoring.md#triplyqueuestarved

      - alert: TriplyCertificateExpires
        expr: triply_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within 30 days.
          runbook: docs/monitoring.md#triplycertificateexpires

      - alert: TriplyJobTokenRenewalsFail
        expr: sum by (job, issuer) (increase(triply_job_token_failures_total{operation="renew"}[15m])) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: Jobs' tokens from {{ $labels.issuer }} cannot be renewed.
          runbook: docs/monitoring.md#triplyjobtokenrenewalsfail

      - alert: TriplyJobTokenExpires
        expr: min by (job, issuer) (triply_job_token_expiry_seconds) < 3600
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: A job's token from {{ $labels.issuer }} expires within an hour.
          runbook: docs/monitoring.md#triplyjobtokenexpires
