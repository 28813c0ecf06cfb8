# For `promtool test rules`: a healthy cluster raises no alert, and a sick one raises each.
rule_files: [../../../../config/alerts.yml]
tests:
  - name: healthy, though a former member is cut off and remembers worse times
    interval: 1m
    input_series:
      - { series: 'up{job="triply", instance="a"}', values: 1x60 }
      - { series: 'triply_raft_leader{job="triply", instance="a"}', values: 1x60 }
      - { series: 'triply_raft_leader{job="triply", instance="b"}', values: 0x60 }
      - { series: 'triply_raft_has_leader{job="triply", instance="a"}', values: 1x60 }
      - { series: 'triply_raft_has_leader{job="triply", instance="b"}', values: 0x60 }
      - { series: 'triply_raft_member_up{job="triply", instance="a", member="a"}', values: 1x60 }
      - { series: 'triply_raft_member_up{job="triply", instance="b", member="a"}', values: 0x60 }
      - { series: 'triply_raft_leader_changes_total{job="triply", instance="a"}', values: 9x60 }
      - { series: 'triply_broken_invariants_total{job="triply", instance="a"}', values: 0x60 }
      - { series: 'triply_scheduler_up{job="triply", instance="a"}', values: 1x60 }
      - { series: 'triply_nodes{job="triply", instance="a", state="running"}', values: 95x60 }
      - { series: 'triply_nodes{job="triply", instance="a", state="lost"}', values: 5x60 }
      - { series: 'triply_nodes{job="triply", instance="b", state="lost"}', values: 50x60 }
      - { series: 'triply_queue_applications{job="triply", instance="a", queue="root", state="waiting"}', values: 3x60 }
      - { series: 'triply_queue_allocated{job="triply", instance="a", queue="root", resource="memory-mb"}', values: 1024x60 }
      - { series: 'triply_commit_duration_seconds_bucket{job="triply", instance="a", le="0.01"}', values: 0+100x60 }
      - { series: 'triply_commit_duration_seconds_bucket{job="triply", instance="a", le="+Inf"}', values: 0+100x60 }
      - { series: 'triply_certificate_expiry_timestamp_seconds{job="triply", instance="a"}', values: 9000000x60 }
      - { series: 'triply_job_token_expiry_seconds{job="triply", instance="a", issuer="i"}', values: 50000x60 }
      - { series: 'triply_job_token_failures_total{job="triply", instance="a", issuer="i", operation="renew"}', values: 4x60 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 45m, exp_samples: [] }

  - name: a member is cut off from the others, but not from Prometheus
    interval: 1m
    input_series:
      - { series: 'triply_raft_has_leader{job="triply", instance="a"}', values: 1x60 }
      - { series: 'triply_raft_has_leader{job="triply", instance="b"}', values: 0x60 }
      - { series: 'triply_raft_member_up{job="triply", instance="a", member="a"}', values: 1x60 }
      - { series: 'triply_raft_member_up{job="triply", instance="a", member="b"}', values: 0x60 }
      - { series: 'triply_raft_member_up{job="triply", instance="b", member="a"}', values: 0x60 }
      - { series: 'triply_raft_member_up{job="triply", instance="b", member="b"}', values: 1x60 }
    promql_expr_test:
      - expr: count by (alertname, member) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - { labels: '{alertname="TriplyReplicaDown", member="b"}', value: 1 }

  - name: sick in every other way
    interval: 1m
    input_series:
      - { series: 'up{job="triply", instance="a"}', values: 0x60 }
      - { series: 'triply_raft_leader{job="triply", instance="a"}', values: 1x60 }
      - { series: 'triply_raft_has_leader{job="triply", instance="a"}', values: 0x60 }
      - { series: 'triply_raft_member_diverged{job="triply", instance="a", member="b"}', values: 1x60 }
      - { series: 'triply_raft_member_lag_entries{job="triply", instance="a", member="b"}', values: 20000x60 }
      - { series: 'triply_raft_member_free_disk_bytes{job="triply", instance="a", member="b"}', values: 1000x60 }
      - { series: 'triply_raft_leader_changes_total{job="triply", instance="a"}', values: 0+1x60 }
      - { series: 'triply_broken_invariants_total{job="triply", instance="a"}', values: 1x60 }
      - { series: 'triply_scheduler_up{job="triply", instance="a"}', values: 0x60 }
      - { series: 'triply_nodes{job="triply", instance="a", state="running"}', values: 80x60 }
      - { series: 'triply_nodes{job="triply", instance="a", state="lost"}', values: 20x60 }
      - { series: 'triply_queue_applications{job="triply", instance="a", queue="root", state="waiting"}', values: 3x60 }
      - { series: 'triply_queue_allocated{job="triply", instance="a", queue="root", resource="memory-mb"}', values: 0x60 }
      - { series: 'triply_commit_duration_seconds_bucket{job="triply", instance="a", le="1"}', values: 0+100x60 }
      - { series: 'triply_commit_duration_seconds_bucket{job="triply", instance="a", le="+Inf"}', values: 0+100x60 }
      - { series: 'triply_plan_duration_seconds_bucket{job="triply", instance="a", le="2.5"}', values: 0+100x60 }
      - { series: 'triply_plan_duration_seconds_bucket{job="triply", instance="a", le="+Inf"}', values: 0+100x60 }
      - { series: 'triply_certificate_expiry_timestamp_seconds{job="triply", instance="a"}', values: 900000x60 }
      - { series: 'triply_job_token_expiry_seconds{job="triply", instance="a", issuer="i"}', values: 500x60 }
      - { series: 'triply_job_token_failures_total{job="triply", instance="a", issuer="i", operation="renew"}', values: 0+1x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - { labels: '{alertname="TriplyHasNoLeader"}', value: 1 }
          - { labels: '{alertname="TriplyUnreachable"}', value: 1 }
          - { labels: '{alertname="TriplyStateDiverged"}', value: 1 }
          - { labels: '{alertname="TriplyInvariantBroken"}', value: 1 }
          - { labels: '{alertname="TriplyReplicaNotScraped"}', value: 1 }
          - { labels: '{alertname="TriplySchedulerSilent"}', value: 1 }
          - { labels: '{alertname="TriplyReplicaLags"}', value: 1 }
          - { labels: '{alertname="TriplyReplicaDiskLow"}', value: 1 }
          - { labels: '{alertname="TriplyLeaderFlaps"}', value: 1 }
          - { labels: '{alertname="TriplyCommitsSlow"}', value: 1 }
          - { labels: '{alertname="TriplyPlansSlow"}', value: 1 }
          - { labels: '{alertname="TriplyNodesUnusable"}', value: 1 }
          - { labels: '{alertname="TriplyQueueStarved"}', value: 1 }
          - { labels: '{alertname="TriplyCertificateExpires"}', value: 1 }
          - { labels: '{alertname="TriplyJobTokenRenewalsFail"}', value: 1 }
          - { labels: '{alertname="TriplyJobTokenExpires"}', value: 1 }
