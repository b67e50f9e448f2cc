# For `promtool test rules`. Each case asks which alerts fire, so it also shows that no other does.
rule_files: [../../packaging/examples/prometheus-alerts.yml]
evaluation_interval: 1m

tests:
  - name: a sound collector with passing trouble raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="hwmuster"}', values: 1 1 0 0 1+0x120}
      - {series: hwmuster_healthy, values: 1 0 0 1+0x120}
      - {series: hwmuster_pass_last_success_timestamp_seconds, values: 0 0 0 180+60x120}
      - {series: hwmuster_resync_interval_seconds, values: 60+0x120}
      - {series: hwmuster_scheduler_write_errors_total, values: 0 0 1+0x120}
      - {series: 'hwmuster_refusals_total{reason="unavailable"}', values: 0 0 900+0x120}
      - {series: 'hwmuster_certificate_expiry_timestamp_seconds{certificate="ca"}', values: 2000000+0x120}
      - {series: 'hwmuster_node_finding{node="n1",state="faulty",finding="xid-79"}', values: _ 1 1 1 stale}
      - {series: 'hwmuster_node_finding{node="n2",state="odd",finding="odd"}', values: 1+0x120}
      - {series: 'hwmuster_nodes{state="held"}', values: 7+0x120}
      - {series: 'hwmuster_nodes{state="changing"}', values: 16+0x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}

  - name: a job that is missing counts as down
    interval: 1m
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="HwmusterDown"}', value: 1}]

  - name: each lasting trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="hwmuster"}', values: 0+0x1500}
      - {series: hwmuster_healthy, values: 0+0x1500}
      - {series: hwmuster_pass_last_success_timestamp_seconds, values: 0+0x1500}
      - {series: hwmuster_resync_interval_seconds, values: 60+0x1500}
      - {series: hwmuster_scheduler_write_errors_total, values: 0+1x1500}
      - {series: hwmuster_config_valid, values: 0+0x1500}
      - {series: 'hwmuster_refusals_total{reason="forbidden"}', values: 0+1x1500}
      - {series: 'hwmuster_certificate_expiry_timestamp_seconds{certificate="ca"}', values: 1000000+0x1500}
      - {series: hwmuster_brake_engaged, values: 1+0x1500}
      - {series: 'hwmuster_node_finding{node="gpu17",state="faulty",finding="gpu-lost"}', values: 1+0x1500}
      - {series: 'hwmuster_node_finding{node="gpu18",state="failed",finding="refused"}', values: 1+0x1500}
      - {series: 'hwmuster_nodes{state="differs"}', values: 1+0x1500}
      - {series: 'hwmuster_node_finding{node="gpu19",state="stale",finding="stale"}', values: 1+0x1500}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: [{labels: '{alertname="HwmusterBrake"}', value: 1}]
      - expr: *firing
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="HwmusterDown"}', value: 1}
          - {labels: '{alertname="HwmusterUnhealthy"}', value: 1}
          - {labels: '{alertname="HwmusterSchedulerNotTended"}', value: 1}
          - {labels: '{alertname="HwmusterWritesFail"}', value: 1}
          - {labels: '{alertname="HwmusterConfigurationRefused"}', value: 1}
          - {labels: '{alertname="HwmusterRefusals"}', value: 1}
          - {labels: '{alertname="HwmusterCertificateExpires"}', value: 1}
          - {labels: '{alertname="HwmusterBrake"}', value: 1}
          - {labels: '{alertname="HwmusterNodesFaulty"}', value: 1}
          - {labels: '{alertname="HwmusterNodesStale"}', value: 1}
          - {labels: '{alertname="HwmusterNodesUnwritable"}', value: 1}
          - {labels: '{alertname="HwmusterChangesWait"}', value: 1}
    alert_rule_test:
      - alertname: HwmusterNodesFaulty
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, state: faulty, node: gpu17, finding: gpu-lost}
            exp_annotations:
              summary: "gpu17: gpu-lost"
              description: "`hwmuster show gpu17` gives the next step. `hwmuster hold gpu17` ends this alert."
