# Generated from the chart by `make manifests`. Do not edit.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: cronjob-conversion.v0.2.0
  annotations:
    capabilities: Basic Install
    containerImage: registry.example.com/cronjob-conversion:0.2.0
    operatorframework.io/suggested-namespace: cronjob-system
    alm-examples: |
      [
        {
          "apiVersion": "batch.tutorial.kubebuilder.io/v1",
          "kind": "CronJob",
          "metadata": {
            "name": "report"
          },
          "spec": {
            "schedule": "30 6 * * 1-5",
            "jobTemplate": {
              "spec": {
                "template": {
                  "spec": {
                    "restartPolicy": "Never",
                    "containers": [
                      {
                        "name": "main",
                        "image": "registry.example.com/report:1.0"
                      }
                    ]
                  }
                }
              }
            }
          }
        },
        {
          "apiVersion": "batch.tutorial.kubebuilder.io/v2",
          "kind": "CronJob",
          "metadata": {
            "name": "invoices"
          },
          "spec": {
            "schedule": {
              "minute": "0",
              "hour": "4",
              "dayOfMonth": "1"
            },
            "jobTemplate": {
              "spec": {
                "template": {
                  "spec": {
                    "restartPolicy": "Never",
                    "containers": [
                      {
                        "name": "main",
                        "image": "registry.example.com/invoices:1.0"
                      }
                    ]
                  }
                }
              }
            }
          }
        }
      ]
spec:
  displayName: CronJob conversion
  description: 'Converts the Kubebuilder tutorial''s CronJob between v1 and v2 with convsvc. Before you
    uninstall under OLM v0, retire one of the two versions: it turns conversion off and leaves both served.
    An uninstall under OLM v1 deletes the CRD and every CronJob, so back them up first.'
  version: 0.2.0
  maturity: alpha
  minKubeVersion: 1.27.0
  provider:
    name: convsvc
  installModes:
  - type: OwnNamespace
    supported: false
  - type: SingleNamespace
    supported: false
  - type: MultiNamespace
    supported: false
  - type: AllNamespaces
    supported: true
  customresourcedefinitions:
    owned:
    - name: cronjobs.batch.tutorial.kubebuilder.io
      version: v1
      kind: CronJob
      displayName: CronJob
      description: A job whose schedule is a cron line.
    - name: cronjobs.batch.tutorial.kubebuilder.io
      version: v2
      kind: CronJob
      displayName: CronJob
      description: A job whose schedule has five fields.
  install:
    strategy: deployment
    spec:
      deployments:
      - name: cronjob-conversion
        spec:
          replicas: 2
          strategy:
            type: RollingUpdate
            rollingUpdate:
              maxUnavailable: 0
              maxSurge: 1
          selector:
            matchLabels:
              app.kubernetes.io/component: webhook
              app.kubernetes.io/instance: cronjob-conversion
              app.kubernetes.io/name: convsvc
              convsvc/stash-format: '2'
          template:
            metadata:
              labels:
                app.kubernetes.io/component: webhook
                app.kubernetes.io/instance: cronjob-conversion
                app.kubernetes.io/name: convsvc
                app.kubernetes.io/version: 0.2.0
                convsvc/stash-format: '2'
              annotations:
                config.linkerd.io/skip-inbound-ports: '10250'
                traffic.sidecar.istio.io/excludeInboundPorts: '10250'
            spec:
              enableServiceLinks: false
              securityContext:
                runAsNonRoot: true
                seccompProfile:
                  type: RuntimeDefault
              terminationGracePeriodSeconds: 40
              topologySpreadConstraints:
              - labelSelector:
                  matchLabels:
                    app.kubernetes.io/component: webhook
                    app.kubernetes.io/instance: cronjob-conversion
                    app.kubernetes.io/name: convsvc
                    convsvc/stash-format: '2'
                matchLabelKeys:
                - pod-template-hash
                maxSkew: 1
                topologyKey: kubernetes.io/hostname
                whenUnsatisfiable: ScheduleAnyway
              - labelSelector:
                  matchLabels:
                    app.kubernetes.io/component: webhook
                    app.kubernetes.io/instance: cronjob-conversion
                    app.kubernetes.io/name: convsvc
                    convsvc/stash-format: '2'
                matchLabelKeys:
                - pod-template-hash
                maxSkew: 1
                topologyKey: topology.kubernetes.io/zone
                whenUnsatisfiable: ScheduleAnyway
              containers:
              - name: convsvc
                image: registry.example.com/cronjob-conversion:0.2.0
                imagePullPolicy: IfNotPresent
                terminationMessagePolicy: FallbackToLogsOnError
                resources:
                  limits:
                    cpu: '2'
                    memory: 1536Mi
                  requests:
                    cpu: 100m
                    memory: 192Mi
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities:
                    drop:
                    - ALL
                  readOnlyRootFilesystem: true
                env:
                - name: CONVSVC_CPU_LIMIT
                  valueFrom:
                    resourceFieldRef:
                      divisor: '1'
                      resource: limits.cpu
                - name: CONVSVC_MEMORY_LIMIT
                  valueFrom:
                    resourceFieldRef:
                      divisor: '1'
                      resource: limits.memory
                args:
                - serve
                - --port=10250
                - --ops-port=8080
                - --drain-delay=5
                - --log-level=info
                - --stash-format=2
                - --timeout=2s
                - --converters=/converters
                - --require-all
                ports:
                - name: https
                  containerPort: 10250
                - name: ops
                  containerPort: 8080
                startupProbe:
                  httpGet:
                    path: /livez
                    port: ops
                  periodSeconds: 1
                  timeoutSeconds: 3
                  failureThreshold: 60
                livenessProbe:
                  httpGet:
                    path: /livez
                    port: ops
                  periodSeconds: 10
                  timeoutSeconds: 5
                  failureThreshold: 6
                readinessProbe:
                  httpGet:
                    path: /readyz
                    port: ops
                  periodSeconds: 2
                  timeoutSeconds: 3
                  failureThreshold: 3
                volumeMounts:
                - name: tmp
                  mountPath: /tmp
              volumes:
              - name: tmp
                emptyDir:
                  medium: Memory
                  sizeLimit: 16Mi
              automountServiceAccountToken: false
  webhookdefinitions:
  - type: ConversionWebhook
    generateName: cronjobs.batch.tutorial.kubebuilder.io
    deploymentName: cronjob-conversion
    conversionCRDs:
    - cronjobs.batch.tutorial.kubebuilder.io
    webhookPath: /convert
    containerPort: 443
    targetPort: 10250
    admissionReviewVersions:
    - v1
    sideEffects: None
  - type: MutatingAdmissionWebhook
    generateName: keep.guard.convsvc.internal
    deploymentName: cronjob-conversion
    containerPort: 443
    targetPort: 10250
    webhookPath: /mutate
    admissionReviewVersions:
    - v1
    failurePolicy: Ignore
    matchPolicy: Exact
    rules:
    - apiGroups:
      - batch.tutorial.kubebuilder.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - cronjobs
      - cronjobs/status
    sideEffects: None
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
  - type: ValidatingAdmissionWebhook
    generateName: writes.guard.convsvc.internal
    deploymentName: cronjob-conversion
    containerPort: 443
    targetPort: 10250
    webhookPath: /validate
    admissionReviewVersions:
    - v1
    failurePolicy: Ignore
    matchPolicy: Exact
    rules:
    - apiGroups:
      - batch.tutorial.kubebuilder.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - cronjobs
      - cronjobs/status
    sideEffects: None
    timeoutSeconds: 3
