apiVersion: batch.tutorial.kubebuilder.io/v1
kind: CronJob
metadata:
  name: report
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - image: registry.example.com/report:1.0
            name: main
          restartPolicy: Never
  schedule: 30 6 * * 1-5
---
apiVersion: batch.tutorial.kubebuilder.io/v2
kind: CronJob
metadata:
  name: report
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - image: registry.example.com/report:1.0
            name: main
          restartPolicy: Never
  schedule:
    dayOfWeek: 1-5
    hour: "6"
    minute: "30"
