apiVersion: batch.tutorial.kubebuilder.io/v2
kind: CronJob
metadata:
  name: invoices
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - image: registry.example.com/invoices:1.0
            name: main
          restartPolicy: Never
  schedule:
    dayOfMonth: "1"
    hour: "4"
    minute: "0"
---
apiVersion: batch.tutorial.kubebuilder.io/v1
kind: CronJob
metadata:
  name: invoices
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - image: registry.example.com/invoices:1.0
            name: main
          restartPolicy: Never
  schedule: 0 4 1 * *
