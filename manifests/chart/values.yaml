# A released chart names its image. In a clone, build one and push it to your registry.
image:
  repository: convsvc
  tag: ""  # The chart's appVersion when empty.
  digest: ""  # sha256:..., used instead of the tag.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The CRDs (plural.group) that the pods point at the Service, each once the canary has passed and
# every replica has its converter. The pods may change these CRDs, but cannot read their objects.
crds: []
# Those of `crds` that are installed later, or still use another webhook. Any other such one fails.
pendingCrds: []

# Kinds that keep the webhook they have, with the pods in front of it. Each counts as listed in
# `crds` and `pendingCrds`. Only `crd` and `kind` are needed; docs/deploy.md describes the rest.
#   - crd: tasks.tekton.dev
#     kind: Task
#     url: ""  # By default, address and CA are those that the CRD has or had.
#     caBundle: ""  # PEM. With `url`, this or `caSecret` is needed.
#     caSecret: {namespace: tekton-pipelines, name: webhook-certs, key: ca-cert.pem}
#     pods: {namespace: tekton-pipelines, labels: {app: webhook}, port: 8443, admit: false}
#     egress: []  # In place of `pods`, for a webhook outside the cluster.
upstreams: []
# For the upgrade that moves a kind from `upstreams` to a converter, or back.
takeOver:
  # The preflight may read and write the objects of these CRDs, to compare the two webhooks.
  crds: []
  # Paths at which the two may differ.
  accept: []
  # false switches with no comparison.
  compare: true

# Without `upstreams`, at least one of the first four is needed.
converters:
  # File name -> text: --set-file converters.files.widget.py=./widget.py
  files: {}
  # A ConfigMap of yours, in place of `files`.
  existingConfigMap: ""
  # Load /converters, which your own image has filled.
  image: false
  # Load the converters that ship with convsvc.
  bundled: false
  # Before an install, an upgrade or a rollback changes anything, try the new converters, image and
  # port against the cluster in a Job.
  preflight: true

wait:
  # Afterwards, wait in a Job until every replica serves the new converters and `crds` are wired.
  enabled: true
  # Keep Helm's --timeout, 5m by default, at least 40 s above this.
  timeoutSeconds: 240

certificates:
  # managed: the pods issue and renew their own. cert-manager: it does. secret: you do.
  source: managed
  # For `secret`: a Secret with tls.crt, tls.key and ca.crt, valid for NAME.NAMESPACE.svc.
  secretName: ""
  # For `cert-manager`: {name, kind} of an issuer that fills ca.crt. Empty makes a private CA.
  issuerRef: {}

# The next two need Kubernetes 1.30.
guard:
  # Admission webhooks on the kinds in `crds`, which refuse a write that cannot be converted.
  # One more keeps the caBundle of a wired CRD that is replaced.
  enabled: true
conversionPolicy:
  # Refuse an update that drops a wired CRD to strategy None, as a replace without the stanza does.
  enabled: true
  # The CRDs (plural.group) whose owner must be let through all the same.
  exempt: []

uninstall:
  # Let `helm uninstall` through while CRDs point at the Service, and keep the managed Secret, so
  # that a reinstall under the same name is trusted at once. Conversions fail until then.
  keepWiring: false

migrations:
  # Runs of `migrate` or `unwire` after an upgrade, in order: {crd, retire: [VERSION], args: []} or
  # {crd, keep: VERSION, handBack: false, args: []}. docs/retiring.md has an example.
  jobs: []
  # For each Job. Give Helm a longer --timeout.
  deadlineSeconds: 3300

# Flags of `convsvc serve`.
timeout: 2s
drainDelaySeconds: 5
quarantine: []  # GROUP/VERSION/KIND
logLevel: info
extraArgs: []
extraEnv: []

ports:
  # GKE's default firewall lets the control plane reach only 443 and 10250. On Fargate and on the
  # host network the kubelet holds 10250, so choose another there.
  webhook: 10250
  ops: 8080
service:
  port: 443
  annotations: {}
# For a control plane that cannot reach pod addresses, as on EKS with an overlay network.
hostNetwork: false

networkPolicy:
  enabled: true
  # Peers that may call each port; empty admits all. The API server calls from the konnectivity-agent
  # pods in kube-system where there are any, as on AKS. Elsewhere only an ipBlock matches it.
  webhookFrom: []
  opsFrom: []
  # Egress rules, for a namespace that denies egress: the pods need the API server.
  egress: []

# null leaves the count to an autoscaler, or to `kubectl scale`.
replicas: 2
# docs/deploy.md has the measurements behind these. The CPU limit sets the number of workers, and
# all processes together keep within the memory limit, which must be about 512Mi or more.
resources:
  requests:
    cpu: 100m
    memory: 192Mi
  limits:
    cpu: "2"
    memory: 1536Mi

# Name of the Service and the rest; by default the release's, with "-convsvc" unless it has that.
fullnameOverride: ""
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
# One without a labelSelector selects the pods of the same revision.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
# No runAsUser: the image's is numeric, and OpenShift assigns its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  rules: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Labels by which your Prometheus and Grafana select the three.
  labels: {}
  # Where you publish docs/runbook.md, for the links in the alerts and the dashboard.
  runbookUrl: ""
