# Alerts for servers that are scraped as the job "homeport". docs/operations.md says what to do for each.
groups:
  - name: homeport
    rules:
      - alert: HomeportServerDown
        expr: up{job="homeport"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: HomeportHasNoLeader
        expr: absent(homeport_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No server leads, so nothing is changed or replaced"}
      - alert: HomeportLeaderFlaps
        expr: sum(increase(homeport_terms_total[15m])) > 4
        labels: {severity: warning}
        annotations: {summary: "The leader changes again and again"}
      - alert: HomeportServerCannotLead
        expr: homeport_can_lead == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} could not take over"}
      - alert: HomeportDatabaseUnreachable
        expr: homeport_store_reachable == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot use the database"}
      - alert: HomeportCommitsFail
        expr: increase(homeport_commit_failures_total[5m]) > 0
        for: 6m
        labels: {severity: critical}
        annotations: {summary: "Writes are not stored: is the disk full?"}
      - alert: HomeportUnknownTasks
        expr: homeport_unknown_tasks > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Hosts run tasks that the store lacks"}
      - alert: HomeportHostsVanished
        expr: sum(homeport_connected_agents) < 0.8 * sum(homeport_connected_agents offset 15m)
        for: 3m
        labels: {severity: warning}
        annotations: {summary: "A fifth of the hosts have gone"}
      - alert: HomeportLogLinesDropped
        expr: increase(homeport_dropped_log_lines_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Agents had no room for containers' output"}
