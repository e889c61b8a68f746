# Critical alerts page, and one fault raises only one: an alert is silent while another that
# explains it is firing. The explaining alert has the shorter `for`, so it fires first.
# Write job="convsvc" in exactly that form: the chart replaces the text to add its namespace.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: convsvc
spec:
  groups:
    - name: convsvc-data-loss
      # Data is lost while this waits: a scrape every 30 s, this interval and `for` make a minute.
      interval: 10s
      rules:
        - alert: ConvsvcUnconverted
          expr: |
            group by (job, namespace, crd) (convsvc_crd_unconverted{job="convsvc"} > 0)
          # Longer than the ServiceMonitor's interval, so the moment before a first wiring passes.
          for: 20s
          labels:
            severity: critical
          annotations:
            summary: The CRD {{ $labels.crd }} uses several versions with no conversion.
            description: Its strategy is None, so any write destroys the fields that differ between them.
            runbook_url: docs/runbook.md#convsvcunconverted

    - name: convsvc
      rules:
        - record: namespace:convsvc_ready_replicas:sum
          expr: |
            sum by (job, namespace) (
              min by (job, namespace, instance) (convsvc_ready{job="convsvc"})
            )

        # The window is shorter than each `for` below, so one failure, such as a refused write,
        # pages nobody. A stored object that fails is asked for again and again.
        - record: kind_result:convsvc_reviews_failed:rate2m
          expr: |
            sum by (job, namespace, group, kind, to_version, result) (
              rate(convsvc_reviews_total{job="convsvc", result!~"success|quarantined|bad_request"}[2m])
            ) > 0

        # The API server's metric has the CRD and ours has the kind, so join them on the group.
        - record: crd:convsvc_calls_lost:rate2m
          expr: |
            label_replace(
              sum by (crd_name) (
                rate(apiserver_crd_conversion_webhook_duration_seconds_count{succeeded="false"}[2m])
              ) > 0,
              "group", "$1", "crd_name", "[^.]+[.](.+)"
            )
            * on (group) group_left (job, namespace)
            topk by (group) (1,
              group by (job, namespace, group) (convsvc_converter_ready{job="convsvc"})
              unless on (job, namespace, group) kind_result:convsvc_reviews_failed:rate2m{job="convsvc"}
              unless on (job, namespace) kind_result:convsvc_reviews_failed:rate2m{job="convsvc", kind="unknown"}
            )

        - alert: ConvsvcDown
          # Pods that are gone have no `up`, so look back for the namespaces that had some.
          expr: |
            (
              group by (job, namespace) (max_over_time(up{job="convsvc"}[6h]))
              or absent_over_time(up{job="convsvc"}[6h])
            )
            unless on (job, namespace) namespace:convsvc_ready_replicas:sum{job="convsvc"} > 0
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: No convsvc replica is ready.
            description: Every conversion that it serves fails.
            runbook_url: docs/runbook.md#convsvcdown

        - alert: ConvsvcUnreachable
          # Look at a window: with one replica of two cut off, only some canaries fail.
          expr: |
            group by (job, namespace) (
              min_over_time(convsvc_canary_success{job="convsvc"}[2m]) == 0
              or crd:convsvc_calls_lost:rate2m{job="convsvc"}
            )
            and on (job, namespace) namespace:convsvc_ready_replicas:sum{job="convsvc"} > 0
          for: 4m
          labels:
            severity: critical
          annotations:
            summary: The API server's calls do not reach convsvc.
            description: >-
              Replicas are ready, but calls are lost on the way.
              {{- range printf "max by (cause) (max_over_time(convsvc_canary_failure{namespace='%s'}[2m])) > 0" $labels.namespace | query }}
              The canary's cause is {{ .Labels.cause }}.
              {{- end }}
              {{- range printf "crd:convsvc_calls_lost:rate2m{namespace='%s'}" $labels.namespace | query }}
              Calls for {{ .Labels.crd_name }} fail.
              {{- end }}
            runbook_url: docs/runbook.md#convsvcunreachable

        - alert: ConvsvcTimingOut
          expr: |
            sum by (job, namespace, group, kind) (
              kind_result:convsvc_reviews_failed:rate2m{job="convsvc", result="timeout"}
            )
          for: 3m
          labels:
            severity: critical
          annotations:
            summary: Conversions of {{ $labels.kind }}.{{ $labels.group }} pass their deadline.
            description: &failures >-
              Failed reviews a second:
              {{- range printf "kind_result:convsvc_reviews_failed:rate2m{namespace='%s', group='%s', kind='%s'}" $labels.namespace $labels.group $labels.kind | query }}
              {{ .Value | printf "%.2g" }} to {{ .Labels.to_version }} ({{ .Labels.result }}).
              {{- end }}
              The log names the object and the path.
              {{- range printf "sum(rate(convsvc_guard_refusals_total{namespace='%s', group='%s', kind='%s'}[2m])) > 0" $labels.namespace $labels.group $labels.kind | query }}
              The guard also refuses {{ .Value | printf "%.2g" }} writes a second, which can count as failures.
              {{- end }}
            runbook_url: docs/runbook.md#convsvctimingout

        - alert: ConvsvcShedding
          # A stuck converter fills its own kind's queue. Overload is one fault for all kinds.
          expr: |
            sum by (job, namespace) (
              kind_result:convsvc_reviews_failed:rate2m{job="convsvc", result="shed"}
              unless on (job, namespace, group, kind)
              ALERTS{job="convsvc", alertname="ConvsvcTimingOut", alertstate="firing"}
            )
          for: 4m
          labels:
            severity: critical
          annotations:
            summary: convsvc refuses reviews that it has no time for.
            description: >-
              Reviews shed a second:
              {{- range printf "sum by (group, kind) (kind_result:convsvc_reviews_failed:rate2m{namespace='%s', result='shed'})" $labels.namespace | query | sortByLabel "kind" }}
              {{ .Value | printf "%.2g" }} of {{ .Labels.kind }}.{{ .Labels.group }}.
              {{- end }}
            runbook_url: docs/runbook.md#convsvcshedding

        - alert: ConvsvcFailing
          expr: |
            sum by (job, namespace, group, kind) (
              kind_result:convsvc_reviews_failed:rate2m{job="convsvc", result!~"timeout|shed"}
            )
            unless on (job, namespace, group, kind)
            ALERTS{job="convsvc", alertname="ConvsvcTimingOut", alertstate="firing"}
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: >-
              Conversions of
              {{ if eq $labels.kind "unknown" }}a kind that has no converter{{ else }}{{ $labels.kind }}.{{ $labels.group }}{{ end }}
              fail.
            description: *failures
            runbook_url: docs/runbook.md#convsvcfailing

        - alert: ConvsvcSlow
          expr: |
            histogram_quantile(0.99,
              sum by (job, namespace, group, kind, le) (
                rate(convsvc_review_duration_seconds_bucket{job="convsvc", kind!="unknown"}[5m])
              )
            ) > 0.05
            unless on (job, namespace, group, kind)
            ALERTS{job="convsvc", alertname=~"ConvsvcTimingOut|ConvsvcFailing", alertstate="firing"}
            unless on (job, namespace)
            ALERTS{job="convsvc", alertname="ConvsvcShedding", alertstate="firing"}
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Conversions of {{ $labels.kind }}.{{ $labels.group }} are slow.
            description: p99 is {{ $value | humanizeDuration }}, and Kubernetes' target is 50ms.
            runbook_url: docs/runbook.md#convsvcslow

        - alert: ConvsvcConverterNotLoaded
          # A warning, because an older revision may still serve. If calls fail, that pages.
          expr: |
            group by (job, namespace, source) (convsvc_converter_load_failed{job="convsvc"} > 0)
            or on (job, namespace)
            group by (job, namespace, group, kind) (convsvc_converter_ready{job="convsvc"} == 0)
          for: 3m
          labels:
            severity: warning
          annotations:
            summary: The converter {{ or $labels.source $labels.kind }} does not load.
            description: /converters on the operations port has the file, the line and the error.
            runbook_url: docs/runbook.md#convsvcconverternotloaded

        # The next four look back an hour, since a cached object is not converted again.
        - alert: ConvsvcObjectsQuarantined
          expr: |
            sum by (job, namespace, group, kind) (
              increase(convsvc_quarantined_objects_total{job="convsvc"}[1h])
            ) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Objects of {{ $labels.kind }}.{{ $labels.group }} are quarantined.
            description: They are served without the fields that could not be converted.
            runbook_url: docs/runbook.md#convsvcobjectsquarantined

        - alert: ConvsvcStashNearLimit
          # Compare with 0.5, not 0: each increase is extrapolated, so the two may not match.
          expr: |
            sum by (job, namespace, group, kind) (
              increase(convsvc_stash_size_ratio_count{job="convsvc"}[1h])
              - ignoring (le) increase(convsvc_stash_size_ratio_bucket{job="convsvc", le="0.8"}[1h])
            ) > 0.5
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: A stash of {{ $labels.kind }}.{{ $labels.group }} is near the annotation limit.
            description: It takes over 80% of the limit. Past the limit, its object cannot be converted.
            runbook_url: docs/runbook.md#convsvcstashnearlimit

        - alert: ConvsvcStashDropped
          expr: |
            sum by (job, namespace, group, kind) (
              increase(convsvc_stash_entries_total{job="convsvc", action="dropped"}[1h])
            ) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Stashed values of {{ $labels.kind }}.{{ $labels.group }} were dropped.
            description: >-
              A field that only one version has did not come back.
              {{- range printf "sum(increase(convsvc_guard_refusals_total{namespace='%s', group='%s', kind='%s'}[1h])) > 0" $labels.namespace $labels.group $labels.kind | query }}
              The guard also refused writes. Those can count here, and lose nothing.
              {{- end }}
            runbook_url: docs/runbook.md#convsvcstashdropped

        - alert: ConvsvcStashStranded
          expr: |
            sum by (job, namespace, group, kind) (
              increase(convsvc_stash_entries_total{job="convsvc", action="stranded"}[1h])
            ) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Stashed values of {{ $labels.kind }}.{{ $labels.group }} are stranded.
            description: The converter has changed, and no longer restores them. The log names their paths.
            runbook_url: docs/runbook.md#convsvcstashstranded

        - alert: ConvsvcCertificateExpiring
          # Issuers renew with a third or more of the lifetime left, so at a fifth renewal has failed.
          expr: |
            min by (job, namespace, certificate) (
              convsvc_certificate_expiry_timestamp_seconds{job="convsvc"} - time()
              < clamp_max(
                (
                  convsvc_certificate_expiry_timestamp_seconds{job="convsvc"}
                  - convsvc_certificate_not_before_timestamp_seconds{job="convsvc"}
                ) / 5,
                14 * 86400
              )
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: convsvc's {{ $labels.certificate }} certificate has not been renewed.
            description: It has {{ $value | humanizeDuration }} left. After that, every conversion fails.
            runbook_url: docs/runbook.md#convsvccertificateexpiring

        - alert: ConvsvcPermissionDenied
          expr: |
            group by (job, namespace) (convsvc_permission_denied{job="convsvc"} > 0)
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: convsvc lacks a permission.
            description: >-
              Conversions go on, but renewal, the canary or wiring does not.
              {{- range printf "max by (verb, resource) (convsvc_permission_denied{namespace='%s'}) > 0" $labels.namespace | query }}
              It may not {{ .Labels.verb }} {{ .Labels.resource }}.
              {{- end }}
            runbook_url: docs/runbook.md#convsvcpermissiondenied

        - alert: ConvsvcCanaryNotRunning
          expr: |
            group by (job, namespace) (
              convsvc_canary_failure{job="convsvc", cause="missing"} > 0
              or convsvc_api_server_reachable{job="convsvc"} == 0
            )
          for: 8m
          labels:
            severity: warning
          annotations:
            summary: convsvc cannot call its canary.
            description: Its CRD is gone, or convsvc cannot reach the API server. Conversions go on.
            runbook_url: docs/runbook.md#convsvccanarynotrunning

        - alert: ConvsvcWiringDrifted
          expr: |
            group by (job, namespace, crd) (
              convsvc_wiring_state{job="convsvc", state!~"wired|unwired|absent"} > 0
            )
            unless on (job, namespace, crd)
            ALERTS{job="convsvc", alertname=~"Convsvc(Unconverted|GuardMissing)", alertstate="firing"}
            unless on (job, namespace) ALERTS{
              job="convsvc", alertstate="firing",
              alertname=~"Convsvc(Down|Unreachable|PermissionDenied|CanaryNotRunning)"
            }
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: The CRD {{ $labels.crd }} is not wired as it should be.
            description: >-
              {{ range printf "max by (state) (convsvc_wiring_state{namespace='%s', crd='%s'}) > 0" $labels.namespace $labels.crd | query -}}
              Its state is {{ .Labels.state }}.
              {{ end -}}
              /converters on the operations port says why.
            runbook_url: docs/runbook.md#convsvcwiringdrifted

        - alert: ConvsvcGuardMissing
          expr: |
            group by (job, namespace, crd) (
              convsvc_guard_state{job="convsvc", state!~"installed|off"} > 0
            )
            unless on (job, namespace) ALERTS{
              job="convsvc", alertstate="firing",
              alertname=~"Convsvc(Down|PermissionDenied|CanaryNotRunning)"
            }
          for: 9m
          labels:
            severity: warning
          annotations:
            summary: Writes of {{ $labels.crd }} are not guarded.
            description: >-
              {{ range printf "max by (state) (convsvc_guard_state{namespace='%s', crd='%s'}) > 0" $labels.namespace $labels.crd | query -}}
              Its guard's state is {{ .Labels.state }}.
              {{ end -}}
              One write that cannot be converted can freeze the kind.
            runbook_url: docs/runbook.md#convsvcguardmissing

        - alert: ConvsvcGuardFailing
          # The API server's metric has only the webhook's name, which every installation shares.
          expr: |
            (
              group by (job, namespace) (
                rate(convsvc_guard_reviews_total{job="convsvc", result="failed"}[5m]) > 0
              )
              or (
                group by (job, namespace) (convsvc_guard_state{job="convsvc", state="installed"} > 0)
                and on ()
                rate(apiserver_admission_webhook_fail_open_count{name=~".*[.]guard[.]convsvc[.]internal"}[5m]) > 0
              )
            )
            unless on (job, namespace) ALERTS{
              job="convsvc", alertstate="firing",
              alertname=~"Convsvc(Down|Unreachable|TimingOut|Shedding|Failing|GuardMissing)"
            }
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: The guard gives no verdict on some writes.
            description: Ordinary writes pass unchecked, and changes of a stash are refused.
            runbook_url: docs/runbook.md#convsvcguardfailing

        - alert: ConvsvcGuardRefusing
          # A person reads the refusal and corrects the write. A controller keeps sending it.
          expr: |
            sum by (job, namespace, group, kind, reason) (
              rate(convsvc_guard_refusals_total{job="convsvc"}[10m])
            ) > 0
          for: 20m
          labels:
            severity: warning
          annotations:
            summary: The guard keeps refusing writes of {{ $labels.kind }}.{{ $labels.group }}.
            description: The reason is {{ $labels.reason }}. The log names the object and the path.
            runbook_url: docs/runbook.md#convsvcguardrefusing

        - alert: ConvsvcSchemaNotFollowed
          expr: |
            group by (job, namespace, crd, state) (
              convsvc_schema_state{job="convsvc", state!="current"} > 0
            )
            unless on (job, namespace) ALERTS{
              job="convsvc", alertstate="firing",
              alertname=~"Convsvc(Down|PermissionDenied|CanaryNotRunning)"
            }
          for: 9m
          labels:
            severity: warning
          annotations:
            summary: convsvc does not convert {{ $labels.crd }} by the cluster's schemas.
            description: They are {{ $labels.state }}, so a field that only they have can be lost.
            runbook_url: docs/runbook.md#convsvcschemanotfollowed

        - alert: ConvsvcCARotationBlocked
          expr: |
            group by (job, namespace, crd) (convsvc_ca_rotation_blocked{job="convsvc"} > 0)
            unless on (job, namespace, crd)
            ALERTS{job="convsvc", alertname="ConvsvcWiringDrifted", alertstate="firing"}
            unless on (job, namespace)
            ALERTS{job="convsvc", alertname="ConvsvcPermissionDenied", alertstate="firing"}
          for: 20m
          labels:
            severity: warning
          annotations:
            summary: '{{ $labels.crd }} does not trust convsvc''s next CA.'
            description: The old CA stays in use until it does.
            runbook_url: docs/runbook.md#convsvccarotationblocked
