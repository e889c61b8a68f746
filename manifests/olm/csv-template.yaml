# `make manifests` adds the Deployment and the examples, and writes the result to manifests/.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: cronjob-conversion.v0.2.0
  annotations:
    capabilities: Basic Install
    containerImage: registry.example.com/cronjob-conversion:0.2.0
    operatorframework.io/suggested-namespace: cronjob-system
spec:
  displayName: CronJob conversion
  description: >-
    Converts the Kubebuilder tutorial's CronJob between v1 and v2 with convsvc. Before you
    uninstall under OLM v0, retire one of the two versions: it turns conversion off and leaves both
    served. An uninstall under OLM v1 deletes the CRD and every CronJob, so back them up first.
  version: 0.2.0
  maturity: alpha
  minKubeVersion: 1.27.0
  provider:
    name: convsvc
  # OLM refuses a conversion webhook whose operator supports any other mode.
  installModes:
    - {type: OwnNamespace, supported: false}
    - {type: SingleNamespace, supported: false}
    - {type: MultiNamespace, supported: false}
    - {type: AllNamespaces, supported: true}
  # It wires only CRDs that are owned here.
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
  webhookdefinitions:
    - type: ConversionWebhook
      generateName: cronjobs.batch.tutorial.kubebuilder.io
      deploymentName: cronjob-conversion
      conversionCRDs: [cronjobs.batch.tutorial.kubebuilder.io]
      webhookPath: /convert
      containerPort: 443  # The Service's port, despite its name.
      targetPort: 10250
      admissionReviewVersions: [v1]  # Becomes the CRD's conversionReviewVersions.
      sideEffects: None
