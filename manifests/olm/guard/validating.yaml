# Generated from the chart by `make manifests`. Do not edit.
- op: add
  path: /webhooks/0/matchConditions
  value:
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
- op: copy
  from: /webhooks/0
  path: /webhooks/1
- op: add
  path: /webhooks/1/matchConditions
  value:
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
- op: add
  path: /webhooks/1/name
  value: stash.guard.convsvc.internal
- op: add
  path: /webhooks/1/failurePolicy
  value: Fail
- op: add
  path: /webhooks/1/clientConfig/service/path
  value: /validate
- op: copy
  from: /webhooks/0
  path: /webhooks/2
- op: add
  path: /webhooks/2/matchConditions
  value:
  - name: not-migrate
    expression: '!(has(request.options) && has(request.options.fieldManager) && request.options.fieldManager
      == ''convsvc-migrate'' && authorizer.group(''apiextensions.k8s.io'').resource(''customresourcedefinitions'').name(request.resource.resource
      + ''.'' + request.resource.group).check(''patch'').allowed())'
  - name: restore
    expression: oldObject == null && (object != null && has(object.metadata.annotations) && object.metadata.annotations.exists(k,
      (k == 'convsvc/stash' || k.startsWith('convsvc/stash.')))) && ['update', 'patch'].exists(verb, authorizer.requestResource.subresource('status').check(verb).allowed())
- op: add
  path: /webhooks/2/name
  value: restores.guard.convsvc.internal
- op: add
  path: /webhooks/2/failurePolicy
  value: Fail
- op: add
  path: /webhooks/2/clientConfig/service/path
  value: /validate/restore
