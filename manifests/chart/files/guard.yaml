# Generated from convsvc/kube/guard.py by `make manifests`. Do not edit.
MutatingWebhookConfiguration:
- name: keep.guard.convsvc.internal
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: NAMESPACE
      name: NAME
      port: 443
      path: /mutate
  failurePolicy: Ignore
  matchConditions:
  - name: not-migrate
    expression: '!(has(request.options) && has(request.options.fieldManager) && request.options.fieldManager
      == ''convsvc-migrate'' && authorizer.group(''apiextensions.k8s.io'').resource(''customresourcedefinitions'').name(request.resource.resource
      + ''.'' + request.resource.group).check(''patch'').allowed())'
  - name: stash
    expression: 'has(request.subResource) && request.subResource == ''status'' ? (object != null && has(object.metadata.annotations)
      && object.metadata.annotations.exists(k, (k == ''convsvc/stash'' || k.startsWith(''convsvc/stash.''))
      && !(oldObject != null && has(oldObject.metadata.annotations) && k in oldObject.metadata.annotations
      && oldObject.metadata.annotations[k] == object.metadata.annotations[k]))) || (oldObject != null
      && has(oldObject.metadata.annotations) && oldObject.metadata.annotations.exists(k, (k == ''convsvc/stash''
      || k.startsWith(''convsvc/stash.'')) && !(object != null && has(object.metadata.annotations) &&
      k in object.metadata.annotations && object.metadata.annotations[k] == oldObject.metadata.annotations[k])))
      : (object != null && has(object.metadata.annotations) && object.metadata.annotations.exists(k, (k
      == ''convsvc/stash'' || k.startsWith(''convsvc/stash.'')))) || (oldObject != null && has(oldObject.metadata.annotations)
      && oldObject.metadata.annotations.exists(k, (k == ''convsvc/stash'' || k.startsWith(''convsvc/stash.''))))'
  matchPolicy: Exact
  rules:
  - apiGroups:
    - GROUP
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - PLURAL
    - PLURAL/status
  sideEffects: None
  timeoutSeconds: 2
  reinvocationPolicy: IfNeeded
- name: bundle.guard.convsvc.internal
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: NAMESPACE
      name: NAME
      port: 443
      path: /mutate/crd
  failurePolicy: Ignore
  matchConditions:
  - name: stays-here
    expression: '[oldObject, object].all(crd, has(crd.spec.conversion) && has(crd.spec.conversion.webhook)
      && has(crd.spec.conversion.webhook.clientConfig) && has(crd.spec.conversion.webhook.clientConfig.service)
      && [crd.spec.conversion.webhook.clientConfig.service].all(s, s[''namespace''] == ''NAMESPACE'' &&
      s.name == ''NAME''))'
  - name: loses-its-bundle
    expression: '[oldObject, object].map(crd, has(crd.spec.conversion) && has(crd.spec.conversion.webhook)
      && has(crd.spec.conversion.webhook.clientConfig) && has(crd.spec.conversion.webhook.clientConfig.caBundle))
      == [true, false]'
  matchPolicy: Exact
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
ValidatingWebhookConfiguration:
- name: writes.guard.convsvc.internal
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: NAMESPACE
      name: NAME
      port: 443
      path: /validate
  failurePolicy: Ignore
  matchConditions:
  - name: not-migrate
    expression: '!(has(request.options) && has(request.options.fieldManager) && request.options.fieldManager
      == ''convsvc-migrate'' && authorizer.group(''apiextensions.k8s.io'').resource(''customresourcedefinitions'').name(request.resource.resource
      + ''.'' + request.resource.group).check(''patch'').allowed())'
  - name: same
    expression: '!((object != null && has(object.metadata.annotations) && object.metadata.annotations.exists(k,
      (k == ''convsvc/stash'' || k.startsWith(''convsvc/stash.'')) && !(oldObject != null && has(oldObject.metadata.annotations)
      && k in oldObject.metadata.annotations && oldObject.metadata.annotations[k] == object.metadata.annotations[k])))
      || (oldObject != null && has(oldObject.metadata.annotations) && oldObject.metadata.annotations.exists(k,
      (k == ''convsvc/stash'' || k.startsWith(''convsvc/stash.'')) && !(object != null && has(object.metadata.annotations)
      && k in object.metadata.annotations && object.metadata.annotations[k] == oldObject.metadata.annotations[k]))))'
  matchPolicy: Exact
  rules:
  - apiGroups:
    - GROUP
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - PLURAL
    - PLURAL/status
  sideEffects: None
  timeoutSeconds: 3
- name: stash.guard.convsvc.internal
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: NAMESPACE
      name: NAME
      port: 443
      path: /validate
  failurePolicy: Fail
  matchConditions:
  - name: not-migrate
    expression: '!(has(request.options) && has(request.options.fieldManager) && request.options.fieldManager
      == ''convsvc-migrate'' && authorizer.group(''apiextensions.k8s.io'').resource(''customresourcedefinitions'').name(request.resource.resource
      + ''.'' + request.resource.group).check(''patch'').allowed())'
  - name: changes-stash
    expression: (object != null && has(object.metadata.annotations) && object.metadata.annotations.exists(k,
      (k == 'convsvc/stash' || k.startsWith('convsvc/stash.')) && !(oldObject != null && has(oldObject.metadata.annotations)
      && k in oldObject.metadata.annotations && oldObject.metadata.annotations[k] == object.metadata.annotations[k])))
      || (oldObject != null && has(oldObject.metadata.annotations) && oldObject.metadata.annotations.exists(k,
      (k == 'convsvc/stash' || k.startsWith('convsvc/stash.')) && !(object != null && has(object.metadata.annotations)
      && k in object.metadata.annotations && object.metadata.annotations[k] == oldObject.metadata.annotations[k])))
  - name: no-restore
    expression: '!(oldObject == null && (object != null && has(object.metadata.annotations) && object.metadata.annotations.exists(k,
      (k == ''convsvc/stash'' || k.startsWith(''convsvc/stash.'')))) && [''update'', ''patch''].exists(verb,
      authorizer.requestResource.subresource(''status'').check(verb).allowed()))'
  matchPolicy: Exact
  rules:
  - apiGroups:
    - GROUP
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - PLURAL
  sideEffects: None
  timeoutSeconds: 3
- name: restores.guard.convsvc.internal
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: NAMESPACE
      name: NAME
      port: 443
      path: /validate/restore
  failurePolicy: Fail
  matchConditions:
  - name: not-migrate
    expression: '!(has(request.options) && has(request.options.fieldManager) && request.options.fieldManager
      == ''convsvc-migrate'' && authorizer.group(''apiextensions.k8s.io'').resource(''customresourcedefinitions'').name(request.resource.resource
      + ''.'' + request.resource.group).check(''patch'').allowed())'
  - name: restore
    expression: oldObject == null && (object != null && has(object.metadata.annotations) && object.metadata.annotations.exists(k,
      (k == 'convsvc/stash' || k.startsWith('convsvc/stash.')))) && ['update', 'patch'].exists(verb, authorizer.requestResource.subresource('status').check(verb).allowed())
  matchPolicy: Exact
  rules:
  - apiGroups:
    - GROUP
    apiVersions:
    - '*'
    operations:
    - CREATE
    resources:
    - PLURAL
  sideEffects: None
  timeoutSeconds: 3
