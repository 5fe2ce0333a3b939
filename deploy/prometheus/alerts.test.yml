rule_files: [alerts.yml]

tests:
  - name: a gateway that stays away, but not one that restarts or another job
    interval: 1m
    input_series:
      - {series: 'up{job="greenroom", instance="gone"}', values: 1 0 0 0}
      - {series: 'up{job="greenroom", instance="back"}', values: 1 0 1 0}
      - {series: 'up{job="node", instance="other"}', values: 0 0 0 0}
    alert_rule_test:
      - alertname: GreenroomDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: greenroom, instance: gone}
            exp_annotations:
              summary: gone cannot be scraped
              action: Run `systemctl status greenroom`. If it is running, check the scrape's key.

  - name: a failed server, until it is fixed
    interval: 1m
    input_series:
      - {series: 'greenroom_server_state{server="files", state="failed"}', values: 0 1 1 0}
      - {series: 'greenroom_server_state{server="search", state="failed"}', values: 0 0 0 0}
      - {series: 'greenroom_server_state{server="search", state="ready"}', values: 1 1 1 1}
    alert_rule_test:
      - alertname: GreenroomServerFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, server: files, state: failed}
            exp_annotations:
              summary: files cannot start, and will not be retried
              action: Run `greenroom status` for the cause, fix it, and restart the server.
      - {alertname: GreenroomServerFailed, eval_time: 3m, exp_alerts: []}

  - name: a long backoff with retries in it, but not one with a recovery
    interval: 1m
    input_series:
      - {series: 'greenroom_server_state{server="files", state="backoff"}', values: 1 0 1 1 0 1}
      - {series: 'greenroom_server_state{server="files", state="starting"}', values: 0 1 0 0 1 0}
      - {series: 'greenroom_server_state{server="search", state="backoff"}', values: 1 1 0 1 1 1}
      - {series: 'greenroom_server_state{server="search", state="ready"}', values: 0 0 1 0 0 0}
    alert_rule_test:
      - {alertname: GreenroomServerLongBackoff, eval_time: 4m, exp_alerts: []}
      - alertname: GreenroomServerLongBackoff
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, server: files}
            exp_annotations:
              summary: files has been down for five minutes
              action: Run `greenroom status` for the cause.

  - name: a crash loop, but not restarts of long ago
    interval: 1m
    input_series:
      - {series: 'greenroom_server_restarts_total{server="files"}', values: 0+1x15}
      - {series: 'greenroom_server_restarts_total{server="search"}', values: 40+0x15}
    alert_rule_test:
      - alertname: GreenroomServerCrashLoop
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, server: files}
            exp_annotations:
              summary: files keeps restarting
              action: Run `greenroom logs` with its name.

  - name: a rejected reload, but not one that was soon corrected
    interval: 1m
    input_series:
      - {series: 'greenroom_config_reload_ok{instance="stuck"}', values: 1 0 0 0 0 0 0}
      - {series: 'greenroom_config_reload_ok{instance="fixed"}', values: 1 0 0 1 1 1 1}
    alert_rule_test:
      - {alertname: GreenroomReloadRejected, eval_time: 2m, exp_alerts: []}
      - alertname: GreenroomReloadRejected
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stuck}
            exp_annotations:
              summary: stuck refused its new config, and would not start with it
              action: Run `greenroom check` for the file, line and cause.

  - name: a store that cannot be written
    interval: 1m
    input_series:
      - {series: 'greenroom_store_ok{instance="full"}', values: 1 0 0 0}
      - {series: 'greenroom_store_ok{instance="fine"}', values: 1 1 1 1}
    alert_rule_test:
      - alertname: GreenroomStoreFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: full}
            exp_annotations:
              summary: full cannot write its data directory
              action: Look for a full disk. Counts since the last write are lost if the gateway stops.

  - name: Redis that stays down, but not a failover
    interval: 30s
    input_series:
      - {series: 'greenroom_redis_up{instance="cut"}', values: 1 0 0 0 0}
      - {series: 'greenroom_redis_up{instance="back"}', values: 1 0 1 1 0}
    alert_rule_test:
      - {alertname: GreenroomRedisDown, eval_time: 30s, exp_alerts: []}
      - alertname: GreenroomRedisDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: cut}
            exp_annotations:
              summary: cut cannot use Redis
              action: Run `greenroom status` for the cause. The node reconnects by itself.

  - name: withheld changes, once for all nodes, but not those approved at once
    interval: 30s
    input_series:
      - {series: 'greenroom_server_withheld{instance="a",server="changed"}', values: 0 2 2 2 2}
      - {series: 'greenroom_server_withheld{instance="b",server="changed"}', values: 0 2 2 2 2}
      - {series: 'greenroom_server_withheld{instance="a",server="approved"}', values: 0 1 0 0 0}
    alert_rule_test:
      - {alertname: GreenroomToolsWithheld, eval_time: 30s, exp_alerts: []}
      - alertname: GreenroomToolsWithheld
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, server: changed}
            exp_annotations:
              summary: changed has changes that await approval
              action: Run `greenroom approve` with its name, and read the difference.
