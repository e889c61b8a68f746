apiVersion: batch.tutorial.kubebuilder.io/v1
kind: CronJob
metadata:
  name: rotate-logs
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - image: registry.example.com/rotate-logs:1.0
            name: main
          restartPolicy: Never
  schedule: '@hourly'
---
apiVersion: batch.tutorial.kubebuilder.io/v2
kind: CronJob
metadata:
  name: rotate-logs
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - image: registry.example.com/rotate-logs:1.0
            name: main
          restartPolicy: Never
  schedule:
    minute: "0"
