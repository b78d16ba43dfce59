apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamsample
spec:
  replicas: 2
  selector:
    matchLabels:
      app: streamsample
  template:
    metadata:
      labels:
        app: streamsample
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      containers:
        - name: worker
          image: streamsample
          args: [run]
          envFrom:
            # Such as STREAMSAMPLE_REDIS__PASSWORD and STREAMSAMPLE_KAFKA__PASSWORD.
            - secretRef:
                name: streamsample
                optional: true
          ports:
            - name: monitoring
              containerPort: 9464
          startupProbe:
            httpGet: {path: /healthz, port: monitoring}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: monitoring}
            periodSeconds: 15
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: monitoring}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}  # enough to hold 25 million events; see Sizing in docs/guides/run-in-production.md
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/streamsample
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: streamsample
