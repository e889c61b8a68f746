# Generated from the chart by `make manifests`. Do not edit.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: convsvc
  namespace: convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/instance: convsvc
      app.kubernetes.io/name: convsvc
    matchExpressions:
    - key: app.kubernetes.io/component
      operator: NotIn
      values:
      - preflight
  policyTypes:
  - Ingress
  ingress:
  - ports:
    - port: 10250
    - port: https
  - ports:
    - port: 8080
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: convsvc
  namespace: convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: convsvc
      app.kubernetes.io/instance: convsvc
      app.kubernetes.io/component: webhook
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: convsvc
  namespace: convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
---
apiVersion: v1
kind: Secret
metadata:
  name: convsvc-certs
  namespace: convsvc-system
  labels:
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/name: convsvc
type: Opaque
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: conversioncanaries.convsvc.convsvc-system.convsvc.internal
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
    convsvc/canary: 'true'
spec:
  group: convsvc.convsvc-system.convsvc.internal
  scope: Cluster
  names:
    kind: ConversionCanary
    plural: conversioncanaries
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Shows, in dry runs, that the API server reaches convsvc. None is stored.
        type: object
        x-kubernetes-preserve-unknown-fields: true
  - name: v2
    served: true
    storage: false
    schema:
      openAPIV3Schema:
        description: Shows, in dry runs, that the API server reaches convsvc. None is stored.
        type: object
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: convsvc:convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
rules:
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  resourceNames:
  - conversioncanaries.convsvc.convsvc-system.convsvc.internal
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - convsvc.convsvc-system.convsvc.internal
  resources:
  - conversioncanaries
  verbs:
  - create
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  resourceNames:
  - guard.convsvc.convsvc-system.convsvc.internal
  verbs:
  - get
  - list
  - watch
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: convsvc:convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: convsvc:convsvc-system
subjects:
- kind: ServiceAccount
  name: convsvc
  namespace: convsvc-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: convsvc
  namespace: convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
rules:
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - convsvc-certs
  verbs:
  - get
  - list
  - watch
  - update
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: convsvc
  namespace: convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: convsvc
subjects:
- kind: ServiceAccount
  name: convsvc
  namespace: convsvc-system
---
apiVersion: v1
kind: Service
metadata:
  name: convsvc
  namespace: convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
spec:
  selector:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/component: webhook
  ports:
  - name: https
    port: 443
    targetPort: https
  - name: ops
    port: 8080
    targetPort: ops
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: convsvc
  namespace: convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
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
      app.kubernetes.io/instance: convsvc
      app.kubernetes.io/name: convsvc
      convsvc/stash-format: '2'
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/instance: convsvc
        app.kubernetes.io/name: convsvc
        app.kubernetes.io/version: 0.2.0
        convsvc/stash-format: '2'
      annotations:
        config.linkerd.io/skip-inbound-ports: '10250'
        traffic.sidecar.istio.io/excludeInboundPorts: '10250'
    spec:
      serviceAccountName: convsvc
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
            app.kubernetes.io/instance: convsvc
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
            app.kubernetes.io/instance: convsvc
            app.kubernetes.io/name: convsvc
            convsvc/stash-format: '2'
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
      containers:
      - name: convsvc
        image: convsvc:0.2.0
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
        - --converters=/etc/convsvc/converters
        - --service=convsvc-system/convsvc:443
        - --cert-secret=convsvc-certs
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
        - name: converters
          mountPath: /etc/convsvc/converters
          readOnly: true
      volumes:
      - name: tmp
        emptyDir:
          medium: Memory
          sizeLimit: 16Mi
      - name: converters
        configMap:
          name: convsvc-converters
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: guard.convsvc.convsvc-system.convsvc.internal
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
    convsvc/guard: 'true'
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: convsvc
      namespace: convsvc-system
      path: /mutate
      port: 443
  failurePolicy: Ignore
  matchConditions:
  - expression: '!(has(request.options) && has(request.options.fieldManager) && request.options.fieldManager
      == ''convsvc-migrate'' && authorizer.group(''apiextensions.k8s.io'').resource(''customresourcedefinitions'').name(request.resource.resource
      + ''.'' + request.resource.group).check(''patch'').allowed())'
    name: not-migrate
  - expression: 'has(request.subResource) && request.subResource == ''status'' ? (object != null && has(object.metadata.annotations)
      && object.metadata.annotations.exists(k, (k == ''convsvc/stash'' || k.startsWith(''convsvc/stash.''))
      && !(oldObject != null && has(oldObject.metadata.annotations) && k in oldObject.metadata.annotations
      && oldObject.metadata.annotations[k] == object.metadata.annotations[k]))) || (oldObject != null
      && has(oldObject.metadata.annotations) && oldObject.metadata.annotations.exists(k, (k == ''convsvc/stash''
      || k.startsWith(''convsvc/stash.'')) && !(object != null && has(object.metadata.annotations) &&
      k in object.metadata.annotations && object.metadata.annotations[k] == oldObject.metadata.annotations[k])))
      : (object != null && has(object.metadata.annotations) && object.metadata.annotations.exists(k, (k
      == ''convsvc/stash'' || k.startsWith(''convsvc/stash.'')))) || (oldObject != null && has(oldObject.metadata.annotations)
      && oldObject.metadata.annotations.exists(k, (k == ''convsvc/stash'' || k.startsWith(''convsvc/stash.''))))'
    name: stash
  matchPolicy: Exact
  name: keep.guard.convsvc.internal
  reinvocationPolicy: IfNeeded
  rules: []
  sideEffects: None
  timeoutSeconds: 2
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: convsvc
      namespace: convsvc-system
      path: /mutate/crd
      port: 443
  failurePolicy: Ignore
  matchConditions:
  - expression: '[oldObject, object].all(crd, has(crd.spec.conversion) && has(crd.spec.conversion.webhook)
      && has(crd.spec.conversion.webhook.clientConfig) && has(crd.spec.conversion.webhook.clientConfig.service)
      && [crd.spec.conversion.webhook.clientConfig.service].all(s, s[''namespace''] == ''convsvc-system''
      && s.name == ''convsvc''))'
    name: stays-here
  - expression: '[oldObject, object].map(crd, has(crd.spec.conversion) && has(crd.spec.conversion.webhook)
      && has(crd.spec.conversion.webhook.clientConfig) && has(crd.spec.conversion.webhook.clientConfig.caBundle))
      == [true, false]'
    name: loses-its-bundle
  matchPolicy: Exact
  name: bundle.guard.convsvc.internal
  rules:
  - apiGroups:
    - apiextensions.k8s.io
    apiVersions:
    - v1
    operations:
    - UPDATE
    resources:
    - customresourcedefinitions
  sideEffects: None
  timeoutSeconds: 2
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: guard.convsvc.convsvc-system.convsvc.internal
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
    convsvc/guard: 'true'
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: convsvc
      namespace: convsvc-system
      path: /validate
      port: 443
  failurePolicy: Ignore
  matchConditions:
  - expression: '!(has(request.options) && has(request.options.fieldManager) && request.options.fieldManager
      == ''convsvc-migrate'' && authorizer.group(''apiextensions.k8s.io'').resource(''customresourcedefinitions'').name(request.resource.resource
      + ''.'' + request.resource.group).check(''patch'').allowed())'
    name: not-migrate
  - expression: '!((object != null && has(object.metadata.annotations) && object.metadata.annotations.exists(k,
      (k == ''convsvc/stash'' || k.startsWith(''convsvc/stash.'')) && !(oldObject != null && has(oldObject.metadata.annotations)
      && k in oldObject.metadata.annotations && oldObject.metadata.annotations[k] == object.metadata.annotations[k])))
      || (oldObject != null && has(oldObject.metadata.annotations) && oldObject.metadata.annotations.exists(k,
      (k == ''convsvc/stash'' || k.startsWith(''convsvc/stash.'')) && !(object != null && has(object.metadata.annotations)
      && k in object.metadata.annotations && object.metadata.annotations[k] == oldObject.metadata.annotations[k]))))'
    name: same
  matchPolicy: Exact
  name: writes.guard.convsvc.internal
  rules: []
  sideEffects: None
  timeoutSeconds: 3
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: convsvc
      namespace: convsvc-system
      path: /validate
      port: 443
  failurePolicy: Fail
  matchConditions:
  - expression: '!(has(request.options) && has(request.options.fieldManager) && request.options.fieldManager
      == ''convsvc-migrate'' && authorizer.group(''apiextensions.k8s.io'').resource(''customresourcedefinitions'').name(request.resource.resource
      + ''.'' + request.resource.group).check(''patch'').allowed())'
    name: not-migrate
  - expression: (object != null && has(object.metadata.annotations) && object.metadata.annotations.exists(k,
      (k == 'convsvc/stash' || k.startsWith('convsvc/stash.')) && !(oldObject != null && has(oldObject.metadata.annotations)
      && k in oldObject.metadata.annotations && oldObject.metadata.annotations[k] == object.metadata.annotations[k])))
      || (oldObject != null && has(oldObject.metadata.annotations) && oldObject.metadata.annotations.exists(k,
      (k == 'convsvc/stash' || k.startsWith('convsvc/stash.')) && !(object != null && has(object.metadata.annotations)
      && k in object.metadata.annotations && object.metadata.annotations[k] == oldObject.metadata.annotations[k])))
    name: changes-stash
  - expression: '!(oldObject == null && (object != null && has(object.metadata.annotations) && object.metadata.annotations.exists(k,
      (k == ''convsvc/stash'' || k.startsWith(''convsvc/stash.'')))) && [''update'', ''patch''].exists(verb,
      authorizer.requestResource.subresource(''status'').check(verb).allowed()))'
    name: no-restore
  matchPolicy: Exact
  name: stash.guard.convsvc.internal
  rules: []
  sideEffects: None
  timeoutSeconds: 3
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: convsvc
      namespace: convsvc-system
      path: /validate/restore
      port: 443
  failurePolicy: Fail
  matchConditions:
  - expression: '!(has(request.options) && has(request.options.fieldManager) && request.options.fieldManager
      == ''convsvc-migrate'' && authorizer.group(''apiextensions.k8s.io'').resource(''customresourcedefinitions'').name(request.resource.resource
      + ''.'' + request.resource.group).check(''patch'').allowed())'
    name: not-migrate
  - expression: oldObject == null && (object != null && has(object.metadata.annotations) && object.metadata.annotations.exists(k,
      (k == 'convsvc/stash' || k.startsWith('convsvc/stash.')))) && ['update', 'patch'].exists(verb, authorizer.requestResource.subresource('status').check(verb).allowed())
    name: restore
  matchPolicy: Exact
  name: restores.guard.convsvc.internal
  rules: []
  sideEffects: None
  timeoutSeconds: 3
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: conversion.convsvc.convsvc-system.convsvc.internal
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - apiextensions.k8s.io
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - customresourcedefinitions
    excludeResourceRules:
    - apiGroups:
      - apiextensions.k8s.io
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - customresourcedefinitions
      resourceNames:
      - conversioncanaries.convsvc.convsvc-system.convsvc.internal
  matchConditions:
  - name: points-here
    expression: oldObject.spec.?conversion.?webhook.?clientConfig.?service.optMap(s, s['namespace'] ==
      'convsvc-system' && s.name == 'convsvc').orValue(false)
  - name: loses-its-webhook
    expression: object.spec.conversion.strategy != 'Webhook'
  - name: not-being-deleted
    expression: '!has(oldObject.metadata.deletionTimestamp)'
  variables:
  - name: needsNoConversion
    expression: object.spec.versions.filter(v, v.served || v.storage || v.name in oldObject.status.storedVersions).size()
      == 1
  - name: unwired
    expression: object.metadata.?annotations[?'convsvc/unwired'].hasValue() && (oldObject.metadata.?annotations[?'convsvc/unwired'].hasValue()
      || object.spec.versions.filter(v, v.served).size() <= 1)
  validations:
  - expression: variables.needsNoConversion || variables.unwired
    reason: Invalid
    message: 'this update would set the conversion strategy to None, under which any write destroys the
      fields that differ between versions. Fix: to take the webhook off, run convsvc unwire; otherwise
      put this under spec in the CRD''s manifest: conversion: {strategy: Webhook, webhook: {conversionReviewVersions:
      [v1], clientConfig: {service: {namespace: "convsvc-system", name: "convsvc", port: 443, path: /convert}}}}'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: guard.convsvc.convsvc-system.convsvc.internal
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - admissionregistration.k8s.io
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - mutatingwebhookconfigurations
      - validatingwebhookconfigurations
  matchConditions:
  - name: by-the-pods
    expression: request.userInfo.username == 'system:serviceaccount:convsvc-system:convsvc'
  variables:
  - name: pair
    expression: '[dyn(oldObject), dyn(object)]'
  - name: sameMetadata
    expression: variables.pair.all(a, variables.pair.all(b, a.metadata.all(key, key in ['generation',
      'managedFields', 'resourceVersion'] || key in b.metadata && a.metadata[key] == b.metadata[key])))
  - name: sameOrder
    expression: object.?webhooks.orValue([]).map(w, w.name) == oldObject.?webhooks.orValue([]).map(w,
      w.name)
  - name: sameWebhooks
    expression: variables.pair.all(a, variables.pair.all(b, a.?webhooks.orValue([]).all(v, b.webhooks.all(w,
      v.name != w.name || v.all(key, key == 'clientConfig' || key in w && v[key] == w[key]) && v.clientConfig.all(key,
      key == 'caBundle' || key in w.clientConfig && v.clientConfig[key] == w.clientConfig[key])))))
  validations:
  - expression: request.operation == 'UPDATE' && request.name == 'guard.convsvc.convsvc-system.convsvc.internal'
      && variables.sameMetadata && variables.sameOrder && variables.sameWebhooks
    reason: Forbidden
    message: convsvc's pods may change only the caBundle of their own webhooks
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: conversion.convsvc.convsvc-system.convsvc.internal
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
spec:
  policyName: conversion.convsvc.convsvc-system.convsvc.internal
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: guard.convsvc.convsvc-system.convsvc.internal
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
spec:
  policyName: guard.convsvc.convsvc-system.convsvc.internal
  validationActions:
  - Deny
