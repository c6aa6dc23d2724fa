# Runs `unhalted serve` on every Linux node. docs/containers.md explains how to build the image.
apiVersion: v1
kind: Namespace
metadata:
  name: unhalted
  labels:
    # The other levels forbid hostPID, hostPath volumes and CAP_BPF.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: unhalted
  namespace: unhalted
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: unhalted
  template:
    metadata:
      labels:
        app.kubernetes.io/name: unhalted
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9897"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: unhalted
          # Replace this with the image in your registry.
          image: registry.example/unhalted:0.1.0
          command: [/unhalted]
          args: [serve, --cgroups, --root, /host, --dir, /dumps, --disk, 500MB, --listen, ":9897"]
          ports:
            - name: metrics
              containerPort: 9897
          readinessProbe:
            tcpSocket:
              port: metrics
          resources:
            # There is no CPU limit, because a throttled server loses context switches.
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              memory: 256Mi
          securityContext:
            # Kubernetes gives added capabilities only to root. The server becomes `nobody` before it listens.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SETUID, SETGID]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: proc, mountPath: /host/proc, readOnly: true}
            # The cgroup hierarchies are mounts below it.
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: container-logs, mountPath: /host/var/log/containers, readOnly: true}
            - {name: pod-logs, mountPath: /host/var/log/pods, readOnly: true}
            - {name: dumps, mountPath: /dumps}
      volumes:
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: container-logs, hostPath: {path: /var/log/containers, type: Directory}}
        - {name: pod-logs, hostPath: {path: /var/log/pods, type: Directory}}
        - {name: dumps, emptyDir: {sizeLimit: 1Gi}}
