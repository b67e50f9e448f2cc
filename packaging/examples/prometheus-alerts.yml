# Example alert rules. They take the collector's scrape job to be called "hwmuster".
groups:
  - name: hwmuster-collector
    rules:
      - alert: HwmusterDown
        expr: up{job="hwmuster"} == 0 or absent(up{job="hwmuster"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The collector cannot be scraped
          description: Jobs run on, but no fault is fenced. Run `hwmuster doctor` on its host.
      - alert: HwmusterUnhealthy
        expr: hwmuster_healthy == 0 or hwmuster_inventory_readable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The collector cannot use its store, or a thread hangs
          description: Its log has the cause. Look for a full disk first.
      - alert: HwmusterSchedulerNotTended
        expr: time() - hwmuster_pass_last_success_timestamp_seconds > hwmuster_resync_interval_seconds + 300
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No pass over the scheduler goes through
          description: No fault is fenced meanwhile. The fleet page and `hwmuster plan` give the cause.
      - alert: HwmusterWritesFail
        expr: increase(hwmuster_scheduler_write_errors_total[15m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Writes to the scheduler keep failing
          description: "`hwmuster plan` gives the cause, and `hwmuster apply` tries again."
      - alert: HwmusterConfigurationRefused
        expr: hwmuster_config_valid == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The collector refuses its changed configuration
          description: It would not start again. `hwmuster collector --check` names the line.
      - alert: HwmusterRefusals
        expr: increase(hwmuster_refusals_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The collector keeps refusing requests as {{ $labels.reason }}
          description: Its log names the senders.
      - alert: HwmusterCertificateExpires
        expr: hwmuster_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate ends within 14 days
          description: No node can report after that. Run `hwmuster certificate show`.

  - name: hwmuster-fleet
    rules:
      - alert: HwmusterBrake
        expr: hwmuster_brake_engaged == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Faulty nodes still take jobs, because too many failed at once
          description: Look for a common cause. `hwmuster apply` fences them.
      - alert: HwmusterNodesFaulty
        expr: hwmuster_node_finding{state=~"faulty|clash"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.finding }}"
          description: "`hwmuster show {{ $labels.node }}` gives the next step. `hwmuster hold {{ $labels.node }}` ends this alert."
      - alert: HwmusterNodesStale
        expr: hwmuster_node_finding{state="stale"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has stopped reporting"
          description: It stays in the scheduler, and a fault on it would go unseen. Check the node and its agent.
      - alert: HwmusterNodesUnwritable
        expr: hwmuster_node_finding{state="failed"}
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} cannot be written to the scheduler"
          description: "`hwmuster plan {{ $labels.node }}` gives the cause."
      - alert: HwmusterNotifyFailing
        expr: hwmuster_notify_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.channel }} of [notify] does not take its messages"
          description: "`hwmuster doctor` gives the cause."
      - alert: HwmusterChangesWait
        expr: hwmuster_nodes{state=~"differs|changing"} > 0 or hwmuster_cluster_mistakes > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: The scheduler has differed from the hardware for a day
          description: "`hwmuster plan` shows how."
