# pmcd and its exporter on every node. Set the image to where you pushed deploy/Containerfile.
# Do not run it on nodes that have the systemd service: both would use /run/pmcd.
apiVersion: v1
kind: Namespace
metadata:
  name: pmc
  labels:
    pod-security.kubernetes.io/enforce: privileged # for hostPID, hostPath and CAP_PERFMON
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pmcd
  namespace: pmc
data:
  # User mode, so that it is public. A node without a PMU counts only the clock.
  pmcd.toml: |
    [measurements.cpu]
    events = ["cpu-clock", "cycles:u", "instructions:u", "branches:u", "branch-misses:u"]
    record = "10s"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pmcd
  namespace: pmc
  labels:
    app.kubernetes.io/name: pmcd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pmcd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pmcd
    spec:
      hostPID: true # to identify callers on the node, and count their processes
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
          effect: NoSchedule
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: daemon
          image: pmcd:0.1.0
          command: [python3, -m, pmcd, --baseline]
          securityContext:
            runAsUser: 0 # Kubernetes gives added capabilities only to root
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # With kernel.perf_event_paranoid above 2, Debian's kernels also demand SYS_ADMIN,
              # and Kubernetes then demands allowPrivilegeEscalation.
              add: [PERFMON, IPC_LOCK]
          resources:
            # No CPU limit: a throttled daemon would be late to rotate the counters.
            requests: {cpu: 20m, memory: 96Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: socket, mountPath: /run/pmcd}
            - {name: state, mountPath: /var/lib/pmcd}
            - {name: config, mountPath: /etc/pmc, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
        - name: exporter
          image: pmcd:0.1.0
          command: [pmcctl, export, prometheus, --listen, "[$(POD_IP)]:9753"]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - {name: metrics, containerPort: 9753}
          # Not /metrics: it has to stay up while the daemon is down, to say so.
          livenessProbe:
            httpGet: {path: /, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: socket, mountPath: /run/pmcd, readOnly: true}
      volumes:
        - name: socket
          hostPath: {path: /run/pmcd, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/pmcd, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: config
          configMap: {name: pmcd}
