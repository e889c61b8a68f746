# Generated from the chart by `make manifests`. Do not edit.
- op: add
  path: /webhooks/0/matchConditions
  value:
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
