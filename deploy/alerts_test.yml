# Run with `promtool test rules alerts_test.yml`. Each value is the increase in a minute.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a throttled pod has one alert, and its container and its neighbours have none
    interval: 1m
    input_series:
      - series: 'unhalted_cgroup_cpu_seconds_total{instance="a", cgroup="/k/1", namespace="shop", pod="web-0"}'
        values: 0+27x60
      - series: 'unhalted_cgroup_delay_seconds_total{instance="a", cgroup="/k/1", namespace="shop", pod="web-0", cause="quota"}'
        values: 0+30x60
      - series: 'unhalted_cgroup_delay_seconds_total{instance="a", cgroup="/k/1", namespace="shop", pod="web-0", cause="self"}'
        values: 0+3x60
      - series: 'unhalted_cgroup_cpu_seconds_total{instance="a", cgroup="/k/1/c", namespace="shop", pod="web-0", container="app"}'
        values: 0+27x60
      - series: 'unhalted_cgroup_delay_seconds_total{instance="a", cgroup="/k/1/c", namespace="shop", pod="web-0", container="app", cause="quota"}'
        values: 0+30x60
      - series: 'unhalted_cgroup_delay_seconds_total{instance="a", cgroup="/k/1/c", namespace="shop", pod="web-0", container="app", cause="self"}'
        values: 0+3x60
      - series: 'unhalted_cgroup_cpu_seconds_total{instance="a", cgroup="/k/2", namespace="shop", pod="healthy"}'
        values: 0+50x60
      - series: 'unhalted_cgroup_delay_seconds_total{instance="a", cgroup="/k/2", namespace="shop", pod="healthy", cause="other_cgroup"}'
        values: 0+2x60
      - series: 'unhalted_cgroup_cpu_seconds_total{instance="a", cgroup="/k/3", namespace="shop", pod="almost-idle"}'
        values: 0+0.1x60
      - series: 'unhalted_cgroup_delay_seconds_total{instance="a", cgroup="/k/3", namespace="shop", pod="almost-idle", cause="other_cgroup"}'
        values: 0+0.2x60
    alert_rule_test:
      - {eval_time: 8m, alertname: PodCpuDelayed, exp_alerts: []}
      - eval_time: 20m
        alertname: PodCpuDelayed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /k/1, namespace: shop, pod: web-0, cause: quota}
            exp_annotations:
              summary: Pod shop/web-0 on a loses 50% of its time to quota
              description: Raise its CPU limit, or run fewer threads at once.
      - {eval_time: 20m, alertname: ServiceCpuDelayed, exp_alerts: []}

  - name: a service with a noisy neighbour has an alert, and its slice has none
    interval: 1m
    input_series:
      - series: 'unhalted_cgroup_cpu_seconds_total{instance="a", cgroup="/system.slice/db.service", unit="db.service"}'
        values: 0+30x60
      - series: 'unhalted_cgroup_delay_seconds_total{instance="a", cgroup="/system.slice/db.service", unit="db.service", cause="quota"}'
        values: 0+0x60
      - series: 'unhalted_cgroup_delay_seconds_total{instance="a", cgroup="/system.slice/db.service", unit="db.service", cause="other_cgroup"}'
        values: 0+10x60
      - series: 'unhalted_cgroup_cpu_seconds_total{instance="a", cgroup="/system.slice", unit="system.slice"}'
        values: 0+30x60
      - series: 'unhalted_cgroup_delay_seconds_total{instance="a", cgroup="/system.slice", unit="system.slice", cause="quota"}'
        values: 0+0x60
      - series: 'unhalted_cgroup_delay_seconds_total{instance="a", cgroup="/system.slice", unit="system.slice", cause="other_cgroup"}'
        values: 0+10x60
    alert_rule_test:
      - eval_time: 20m
        alertname: ServiceCpuDelayed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /system.slice/db.service, unit: db.service, cause: other_cgroup}
            exp_annotations:
              summary: db.service on a loses 25% of its time to other_cgroup
              description: Raise its CPU request or weight, or move the other workloads.
      - {eval_time: 20m, alertname: PodCpuDelayed, exp_alerts: []}

  - name: cgroups beyond the limit
    interval: 1m
    input_series:
      - series: 'unhalted_cgroup_cpu_seconds_total{instance="a", cgroup="(other)"}'
        values: 0+6x60
    alert_rule_test:
      - eval_time: 45m
        alertname: UnhaltedTooManyCgroups
        exp_alerts:
          - exp_labels: {severity: info, instance: a, cgroup: (other)}
            exp_annotations:
              summary: Some cgroups on a have no series; raise --max-cgroups, or give --cgroups a pattern

  - name: steal on one CPU
    interval: 1m
    input_series:
      - series: 'unhalted_cpu_seconds_total{instance="a", cpu="0", mode="steal"}'
        values: 0+6x60
      - series: 'unhalted_cpu_seconds_total{instance="b", cpu="0", mode="steal"}'
        values: 0+1x60
    alert_rule_test:
      - eval_time: 20m
        alertname: CpuSteal
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The hypervisor takes 10% of a CPU of a
