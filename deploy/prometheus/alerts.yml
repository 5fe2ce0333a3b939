groups:
  - name: greenroom
    rules:
      - alert: GreenroomDown
        expr: up{job="greenroom"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          action: Run `systemctl status greenroom`. If it is running, check the scrape's key.

      - alert: GreenroomServerFailed
        expr: greenroom_server_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.server }} cannot start, and will not be retried"
          action: Run `greenroom status` for the cause, fix it, and restart the server.

      # Each retry passes through `starting`, which must not reset the clock.
      - alert: GreenroomServerLongBackoff
        expr: sum without (state) (greenroom_server_state{state=~"backoff|starting"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.server }} has been down for five minutes"
          action: Run `greenroom status` for the cause.

      # A server that is ready between its crashes escapes the rule above.
      - alert: GreenroomServerCrashLoop
        expr: increase(greenroom_server_restarts_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} keeps restarting"
          action: Run `greenroom logs` with its name.

      - alert: GreenroomToolsWithheld
        expr: max by (server) (greenroom_server_withheld) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} has changes that await approval"
          action: Run `greenroom approve` with its name, and read the difference.

      - alert: GreenroomCapacityNearlyUsed
        expr: greenroom_capacity_used > 0.9 * greenroom_capacity_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.resource }} {{ $labels.server }} is nearly used up"
          action: Run `greenroom status` to see who holds most of it.

      # A save that is corrected at once, or a certificate that precedes its key, is not worth an alert.
      - alert: GreenroomReloadRejected
        expr: greenroom_config_reload_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new config, and would not start with it"
          action: Run `greenroom check` for the file, line and cause.

      - alert: GreenroomStoreFailing
        expr: greenroom_store_ok == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its data directory"
          action: Look for a full disk. Counts since the last write are lost if the gateway stops.

      # A failover is over well within a minute.
      - alert: GreenroomRedisDown
        expr: greenroom_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis"
          action: Run `greenroom status` for the cause. The node reconnects by itself.
