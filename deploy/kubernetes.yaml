# A cluster of three hosts. Untested: no Kubernetes has run this. Set the image and the three addresses, and make the secret:
#
#   kubectl create secret generic weir --from-file=users.yaml --from-file=tls.crt --from-file=tls.key --from-file=ca.crt
#
# The certificate is for `weir` and `*.weir-hosts.NAMESPACE.svc`. ca.crt has its authority, and those of Kafka and the store.
# The pods get their right to the bucket from their service account.
apiVersion: v1
kind: ServiceAccount
metadata: {name: weir}
---
apiVersion: v1
kind: Service
metadata: {name: weir}
spec:
  selector: {app: weir}
  ports: [{name: https, port: 8083}]
---
# Names by which the hosts reach each other, also while one starts or stops.
apiVersion: v1
kind: Service
metadata: {name: weir-hosts}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: weir}
  ports: [{name: https, port: 8083}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: weir}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: weir}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: weir}
spec:
  serviceName: weir-hosts
  replicas: 3
  # The tasks of one move have settled before the next begins.
  minReadySeconds: 30
  selector: {matchLabels: {app: weir}}
  template:
    metadata: {labels: {app: weir}}
    spec:
      serviceAccountName: weir
      # The variables that Kubernetes makes for a service named `weir` would look like host settings.
      enableServiceLinks: false
      # On SIGTERM a host hands its tasks over.
      terminationGracePeriodSeconds: 45
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: weir}}
      containers:
        - name: weir
          image: weir
          args:
            - serve
            - --cluster=main
            - --listen=0.0.0.0:8083
            - --advertise=https://$(POD).weir-hosts.$(NAMESPACE).svc:8083
            - --users=/etc/weir/users.yaml
            - --tls-cert=/etc/weir/tls.crt
            - --tls-key=/etc/weir/tls.key
          env:
            - {name: WEIR_KAFKA, value: "kafka:9092"}
            - {name: WEIR_REDIS, value: "redis://redis"}
            - {name: WEIR_STATE, value: "s3://weir/state"}
            - {name: WEIR_LOG_FORMAT, value: json}
            - {name: HOME, value: /var/lib/weir}
            - {name: SSL_CERT_FILE, value: /etc/weir/ca.crt}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports: [{name: https, containerPort: 8083}]
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /health/live}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /health/live}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /health/ready}
            periodSeconds: 2
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: secret, mountPath: /etc/weir, readOnly: true}
            - {name: scratch, mountPath: /var/lib/weir}
      volumes:
        - {name: secret, secret: {secretName: weir, defaultMode: 0440}}
        # Uploaded and compiled plugins, which a host fetches and compiles again.
        - {name: scratch, emptyDir: {}}
