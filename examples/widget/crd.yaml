apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.example.com
spec:
  group: example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: false
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [hostPort]
              properties:
                hostPort: {type: string, pattern: "^[a-z][-a-z0-9.]*:[1-9][0-9]{0,4}$"}
                image: {type: string}
                tls:
                  type: array
                  items: &tls {type: object, properties: {secretName: {type: string}}}
    - name: v2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [host, port]
              properties:
                host: {type: string, pattern: "^[a-z][-a-z0-9.]*$"}
                port: {type: integer, minimum: 1, maximum: 99999}
                imageRef: {type: string}
                tls: *tls
                retries: {type: integer}
