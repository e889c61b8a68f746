# Frozen: the Deployment of release 0.1.0, cut to what an upgrade depends on, for a quick test.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: convsvc
  namespace: convsvc-system
spec:
  replicas: 1
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/component: webhook
      app.kubernetes.io/instance: convsvc
      app.kubernetes.io/name: convsvc
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/instance: convsvc
        app.kubernetes.io/name: convsvc
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: convsvc
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: convsvc
          image: convsvc:0.1.0
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          args:
            - serve
            - --port=10250
            - --ops-port=8080
            - --drain-delay=2
            - --converters=/etc/convsvc/converters
            - --service=convsvc-system/convsvc:443
            - --cert-secret=convsvc-certs
            - --wire=cronjobs.batch.tutorial.kubebuilder.io
          ports:
            - {name: https, containerPort: 10250}
            - {name: ops, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: converters, mountPath: /etc/convsvc/converters, readOnly: true}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        - name: converters
          configMap: {name: convsvc-converters}
