groups:
  - name: unhalted
    rules:
      - alert: CpuSteal
        expr: max by (instance) (rate(unhalted_cpu_seconds_total{mode="steal"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The hypervisor takes {{ $value | humanizePercentage }} of a CPU of {{ $labels.instance }}"

      - alert: CpuStalledByHypervisor
        expr: >-
          increase(unhalted_steal_episode_seconds_count[10m])
          - ignoring (le) increase(unhalted_steal_episode_seconds_bucket{le="0.1"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A CPU of {{ $labels.instance }} lost over 100 ms at once"

      - alert: CpuBurstsHiddenByTheAverage
        expr: >-
          1 - rate(unhalted_cpu_load_ratio_bucket{le="0.99"}[5m]) / ignoring (le) rate(unhalted_cpu_load_ratio_count[5m]) > 0.1
          and rate(unhalted_cpu_busy_seconds_total[5m]) < 0.5
          and (rate(unhalted_cpu_wait_seconds_total[5m]) - rate(unhalted_cpu_wait_throttled_seconds_total[5m])
            or rate(unhalted_cpu_wait_seconds_total[5m])) > 0.05
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "CPU {{ $labels.cpu }} of {{ $labels.instance }} is saturated {{ $value | humanizePercentage }} of the time, and tasks wait"

      - alert: CpuThrottled
        expr: rate(unhalted_throttled_seconds_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Quotas hold cgroups on {{ $labels.instance }} back for {{ $value | humanizeDuration }} a second"

      - alert: CpuEatenByInterrupts
        expr: rate(unhalted_cpu_seconds_total{mode="irq"}[5m]) > 0.3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Interrupts take {{ $value | humanizePercentage }} of CPU {{ $labels.cpu }} of {{ $labels.instance }}"

      - alert: UnhaltedDumpWritten
        expr: increase(unhalted_dumps_total{outcome="written"}[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has a new dump for `unhalted report`"

      - alert: UnhaltedDumpFailed
        expr: increase(unhalted_dumps_total{outcome="failed"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not write a dump; its log says why"

      - alert: UnhaltedOnlyEstimates
        expr: unhalted_info{estimate="true"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has only timer ticks; `unhalted doctor` says why"

  # These need `serve --cgroups`. A pod's series has a `pod` label and no `container` label.
  - name: unhalted-cgroups
    rules:
      - record: cgroup:unhalted_cgroup_delay_seconds:rate5m
        expr: rate(unhalted_cgroup_delay_seconds_total[5m])

      # The share of the time in which a cgroup's threads were ready to run that one cause took. A cgroup that loses
      # under 10 ms a second has no series, however little it runs.
      - record: cgroup:unhalted_cgroup_delay:ratio_rate5m
        expr: >-
          (cgroup:unhalted_cgroup_delay_seconds:rate5m > 0.01)
          / ignoring (cause) group_left () (
            sum without (cause) (cgroup:unhalted_cgroup_delay_seconds:rate5m) + rate(unhalted_cgroup_cpu_seconds_total[5m])
          )

      - alert: PodCpuDelayed
        expr: cgroup:unhalted_cgroup_delay:ratio_rate5m{pod!="", container=""} > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Pod {{ $labels.namespace }}/{{ $labels.pod }} on {{ $labels.instance }} loses
            {{ $value | humanizePercentage }} of its time to {{ $labels.cause }}
          description: &advice >-
            {{ if eq $labels.cause "quota" }}Raise its CPU limit, or run fewer threads at once.
            {{- else if eq $labels.cause "self" }}It runs more threads than it has CPUs.
            {{- else if eq $labels.cause "other_cgroup" }}Raise its CPU request or weight, or move the other workloads.
            {{- else if eq $labels.cause "irq" }}Steer interrupts away from its CPUs.
            {{- else if eq $labels.cause "steal" }}The hypervisor withholds its CPUs. Move it to another node.
            {{- else }}Record the node as root to find the cause.{{ end }}

      - alert: ServiceCpuDelayed
        expr: cgroup:unhalted_cgroup_delay:ratio_rate5m{cgroup=~".*\\.service", pod="", container=""} > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.unit }} on {{ $labels.instance }} loses {{ $value | humanizePercentage }} of its time to
            {{ $labels.cause }}
          description: *advice

      - alert: UnhaltedTooManyCgroups
        expr: rate(unhalted_cgroup_cpu_seconds_total{cgroup="(other)"}[10m]) > 0.01
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Some cgroups on {{ $labels.instance }} have no series; raise --max-cgroups, or give --cgroups a pattern"
