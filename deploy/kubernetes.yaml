# Three brokers, for clients in the cluster at spool.NAMESPACE.svc:9092. It needs Kubernetes 1.28 or later.
# First push the image and put its name below, and copy seccomp.json to /var/lib/kubelet/seccomp/spool.json on
# every node: the runtimes' default profiles block io_uring.
apiVersion: v1
kind: Service
metadata:
  name: spool
spec:
  clusterIP: None
  # The brokers must find each other before any of them can be ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: spool}
  ports:
    - {name: kafka, port: 9092}
    - {name: controller, port: 9093}
    - {name: http, port: 9404}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spool
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: spool}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spool
spec:
  serviceName: spool
  replicas: 3
  # The first pod cannot be ready until a second has started. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: spool}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spool}
    spec:
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: Localhost, localhostProfile: spool.json}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: spool}
      containers:
        - name: spool
          image: spool:0.1.0
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: SPOOL_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: SPOOL_LISTENERS
              value: PLAINTEXT://:9092,CONTROLLER://:9093
            - name: SPOOL_ADVERTISED_LISTENERS
              value: PLAINTEXT://$(POD_NAME).spool.$(POD_NAMESPACE).svc:9092
            - name: SPOOL_CONTROLLER_LISTENER_NAMES
              value: CONTROLLER
            - name: SPOOL_CONTROLLER_QUORUM_VOTERS
              value: 0@spool-0.spool:9093,1@spool-1.spool:9093,2@spool-2.spool:9093
            - {name: SPOOL_DEFAULT_REPLICATION_FACTOR, value: "3"}
            - {name: SPOOL_OFFSETS_TOPIC_REPLICATION_FACTOR, value: "3"}
            - {name: SPOOL_MIN_INSYNC_REPLICAS, value: "2"}
            - {name: SPOOL_LOG_FORMAT, value: json}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: controller, containerPort: 9093}
            - {name: http, containerPort: 9404}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
          # Whole cores, with requests equal to limits, let the static CPU manager give the pod cores of its own.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/spool}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
