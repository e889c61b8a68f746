# Generated from manifests/monitoring/alerts.yaml by `make manifests`. Do not edit.
# Critical alerts page. One fault raises only one, and no CRD's fault hides another CRD's.
# A total outage pages within two minutes, and a partial one once it has lasted three. Those waits
# are in the expressions, so that an alert needs no second name for its second speed.
# Write job="convsvc" in exactly that form: the chart replaces the text to add its namespace.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: convsvc
spec:
  groups:
    - name: convsvc-outages
      # The two minutes hold a canary's period, a scrape every 30 s, this interval and `for`.
      interval: 10s
      rules:
        # Pods that are gone have no `up`, so look back for the Services that had some.
        - record: namespace:convsvc_ready_replicas:sum
          expr: |
            sum by (job, namespace, service) (
              min by (job, namespace, service, instance) (convsvc_ready{job="convsvc"})
            )
            or 0 * group by (job, namespace, service) (max_over_time(up{job="convsvc"}[6h]))

        - record: kind_result:convsvc_reviews_failed:rate2m
          expr: |
            sum by (job, namespace, group, kind, to_version, result) (
              rate(convsvc_reviews_total{job="convsvc", result!~"success|quarantined|bad_request"}[2m])
            ) > 0

        # Failures that page: they have lasted, or several scrapes have shown nothing else. A stored
        # object that fails is asked for again and again. A refused write fails up to three calls.
        # A page that fires is kept, or it would end with a short outage and return at three minutes.
        - record: kind_result:convsvc_reviews_failing:rate2m
          expr: |
            kind_result:convsvc_reviews_failed:rate2m{job="convsvc"}
            and (
              kind_result:convsvc_reviews_failed:rate2m{job="convsvc"} offset 90s
              and kind_result:convsvc_reviews_failed:rate2m{job="convsvc"} offset 3m
              and on (job, namespace, group, kind) sum by (job, namespace, group, kind) (
                increase(convsvc_reviews_total{job="convsvc", result!~"success|quarantined|bad_request"}[15m])
              ) > 6.5
              or kind_result:convsvc_reviews_failing:rate2m{job="convsvc"}
              and on (job, namespace) ALERTS{
                job="convsvc", alertstate="firing", alertname=~"Convsvc(TimingOut|Shedding|Failing)"
              }
              or (
                max by (job, namespace, group, kind, to_version, result) (
                  changes(convsvc_reviews_total{job="convsvc"}[95s])
                ) > 1
                unless on (job, namespace, group, kind, to_version)
                irate(convsvc_reviews_total{job="convsvc", result=~"success|quarantined"}[95s]) > 0
                unless on (job, namespace, group, kind)
                3 * sum by (job, namespace, group, kind) (rate(convsvc_guard_refusals_total{job="convsvc"}[2m]))
                >= sum by (job, namespace, group, kind) (kind_result:convsvc_reviews_failed:rate2m{job="convsvc"})
              )
            )

        # The API server's series appears with its first failure, which a rate alone would miss.
        - record: crd:apiserver_conversions_failed:changes95s
          expr: |
            label_replace(
              label_replace(
                max by (crd_name) (
                  changes(apiserver_crd_conversion_webhook_duration_seconds_count{succeeded="false"}[95s])
                  + (
                    apiserver_crd_conversion_webhook_duration_seconds_count{succeeded="false"} * 0
                    and apiserver_crd_conversion_webhook_duration_seconds_count{succeeded="false"} offset 95s
                    or apiserver_crd_conversion_webhook_duration_seconds_count{succeeded="false"} > bool 0
                  )
                ) > 0,
                "crd", "$1", "crd_name", "(.+)"
              ),
              "group", "$1", "crd_name", "[^.]+[.](.+)"
            )
            * on (group) group_left (job, namespace)
            topk by (group) (1, group by (job, namespace, group) (convsvc_converter_info{job="convsvc"}))

        # Failures that the API server counts and convsvc never saw. Only --wire or `crd=` tells a
        # converter's CRD. Other CRDs of its group are lost if more of them fail than kinds do,
        # unless they are another installation's, which is why two selectors have no job.
        - record: crd:convsvc_calls_lost:changes95s
          expr: |
            (
              group by (job, namespace, crd) (
                convsvc_converter_info{job="convsvc", crd!=""}
                unless on (job, namespace, group, kind) kind_result:convsvc_reviews_failed:rate2m{job="convsvc"}
                unless on (job, namespace, crd) convsvc_wiring_state{job="convsvc", state="foreign"} > 0
              )
              * on (crd) group_left () max by (crd) (crd:apiserver_conversions_failed:changes95s)
            )
            or max by (job, namespace, crd) (
              (
                max by (group, crd) (crd:apiserver_conversions_failed:changes95s)
                unless on (crd) convsvc_converter_info
              )
              * on (group) group_left (job, namespace) topk by (group) (1,
                group by (job, namespace, group) (convsvc_converter_info{job="convsvc", crd=""})
                unless on (job, namespace) kind_result:convsvc_reviews_failed:rate2m{job="convsvc", kind="unknown"}
              )
              unless on (group) (
                count by (group) (
                  group by (group, crd) (crd:apiserver_conversions_failed:changes95s)
                  unless on (crd) convsvc_converter_info
                )
                <= count by (group) (
                  group by (group, kind) (kind_result:convsvc_reviews_failed:rate2m{job="convsvc"})
                  and on (group, kind) convsvc_converter_info{job="convsvc", crd=""}
                )
              )
            )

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

        - alert: ConvsvcDown
          # Replicas that keep failing may never be gone for a whole minute.
          expr: |
            namespace:convsvc_ready_replicas:sum{job="convsvc"} == 0
            or absent_over_time(up{job="convsvc"}[6h])
            or changes((namespace:convsvc_ready_replicas:sum{job="convsvc"} == bool 0)[5m:10s]) > 4
            and avg_over_time((namespace:convsvc_ready_replicas:sum{job="convsvc"} == bool 0)[5m:10s]) > 0.3
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: No convsvc replica is ready.
            description: >-
              Every conversion that it serves fails.
              {{- range printf "group by (gate) (convsvc_ready{namespace='%s'} == 0)" $labels.namespace | query | sortByLabel "gate" }}
              The readiness gate {{ .Labels.gate }} fails.
              {{- else }}
              No pod can be scraped, or the pods keep failing.
              {{- end }}
            runbook_url: docs/runbook.md#convsvcdown

        - alert: ConvsvcUnreachable
          # A failing canary explains every CRD's lost calls. Without one, each CRD has its own page.
          # What failed while no replica was ready does not count, for as long as a window holds it.
          expr: |
            (
              max by (job, namespace) (max_over_time(convsvc_canary_success{job="convsvc"}[45s])) == 0
              or (
                min by (job, namespace) (min_over_time(convsvc_canary_success{job="convsvc"}[2m])) == 0
                and on (job, namespace) (
                  min_over_time(convsvc_canary_success{job="convsvc"}[2m] offset 3m) == 0
                  or ALERTS{job="convsvc", alertname="ConvsvcUnreachable", alertstate="firing", crd=""}
                )
                unless on (job, namespace) max_over_time(ALERTS{job="convsvc", alertname="ConvsvcDown"}[3m])
              )
              or (
                (
                  min by (job, namespace, crd) (min_over_time(convsvc_crd_untrusted{job="convsvc"}[45s])) > 0
                  or crd:convsvc_calls_lost:changes95s{job="convsvc"}
                  and crd:convsvc_calls_lost:changes95s{job="convsvc"} offset 90s
                  and crd:convsvc_calls_lost:changes95s{job="convsvc"} offset 3m
                  unless on (job, namespace) max_over_time(ALERTS{job="convsvc", alertname="ConvsvcDown"}[2m])
                  or crd:convsvc_calls_lost:changes95s{job="convsvc"} > 1
                  unless on (job, namespace) max_over_time(ALERTS{job="convsvc", alertname="ConvsvcDown"}[100s])
                  unless on (crd) label_replace(
                    irate(apiserver_crd_conversion_webhook_duration_seconds_count{succeeded="true"}[95s]) > 0,
                    "crd", "$1", "crd_name", "(.+)"
                  )
                )
                unless on (job, namespace) min_over_time(convsvc_canary_success{job="convsvc"}[2m]) == 0
              )
            )
            and on (job, namespace) namespace:convsvc_ready_replicas:sum{job="convsvc"} > 0
            unless on (job, namespace) max_over_time(ALERTS{job="convsvc", alertname="ConvsvcDown"}[45s])
          for: 20s
          labels:
            severity: critical
          annotations:
            summary: The API server's calls{{ with $labels.crd }} for {{ . }}{{ end }} do not reach convsvc.
            description: >-
              Replicas are ready, but calls are lost on the way.
              {{- range printf "group by (cause) (max_over_time(convsvc_canary_failure{namespace='%s'}[2m]) > 0)" $labels.namespace | query }}
              The canary's cause is {{ .Labels.cause }}.
              {{- end }}
              {{- range printf "group by (pod) (rate(convsvc_canaries_received_total{namespace='%[1]s'}[3m]) == 0 and on () rate(convsvc_canaries_received_total{namespace='%[1]s'}[1m]) > 0)" $labels.namespace | query }}
              No canary reaches the pod {{ .Labels.pod }}.
              {{- end }}
              {{- range printf "group(convsvc_crd_untrusted{namespace='%s', crd='%s'} > 0)" $labels.namespace $labels.crd | query }}
              The CRD's caBundle does not trust the certificate.
              {{- end }}
              {{- range printf "group(convsvc_wiring_state{namespace='%s', crd='%s', state='contested'} > 0)" $labels.namespace $labels.crd | query }}
              Another owner rewrites it: stop that, then run convsvc wire.
              {{- else }}
              {{- with $labels.crd }}
              Look at the caBundle and the Service in its spec.conversion, and at the firewall: convsvc doctor {{ . }}.
              {{- end }}
              {{- end }}
            runbook_url: docs/runbook.md#convsvcunreachable

        - alert: ConvsvcTimingOut
          expr: |
            sum by (job, namespace, group, kind) (
              kind_result:convsvc_reviews_failing:rate2m{job="convsvc", result="timeout"}
            )
          for: 20s
          labels:
            severity: critical
          annotations:
            summary: Conversions of {{ $labels.kind }}.{{ $labels.group }} pass their deadline.
            description: &failures >-
              Failed reviews a second:
              {{- range printf "kind_result:convsvc_reviews_failed:rate2m{namespace='%s', group='%s', kind='%s'}" $labels.namespace $labels.group $labels.kind | query }}
              {{ .Value | printf "%.2g" }} to {{ .Labels.to_version }} ({{ .Labels.result }}).
              {{- end }}
              {{- range printf "sum(kind_result:convsvc_reviews_failed:rate2m{namespace='%[1]s', group='%[2]s', kind='%[3]s'}) / sum(rate(convsvc_reviews_total{namespace='%[1]s', group='%[2]s', kind='%[3]s'}[2m]))" $labels.namespace $labels.group $labels.kind | query }}
              That is {{ .Value | humanizePercentage }} of its reviews.
              {{- end }}
              {{- range printf "group by (revision) (convsvc_converter_info{namespace='%[1]s', group='%[2]s', kind='%[3]s'}) and on () count(group by (revision) (last_over_time(convsvc_converter_info{namespace='%[1]s', group='%[2]s', kind='%[3]s'}[1h]))) > 1" $labels.namespace $labels.group $labels.kind | query }}
              The converter changed in the last hour, to revision {{ .Labels.revision }}.
              {{- end }}
              {{- range printf "sum by (cause) (rate(convsvc_upstream_failures_total{namespace='%s', group='%s', kind='%s'}[2m])) > 0" $labels.namespace $labels.group $labels.kind | query | sortByLabel "cause" }}
              Its upstream fails with the cause {{ .Labels.cause }}: see "Mend an upstream" in the runbook.
              {{- end }}
              convsvc status names the object and the path.
              {{- range printf "sum(rate(convsvc_guard_refusals_total{namespace='%s', group='%s', kind='%s'}[2m])) > 0" $labels.namespace $labels.group $labels.kind | query }}
              The guard also refuses {{ .Value | printf "%.2g" }} writes a second, which can count as failures.
              {{- end }}
            runbook_url: docs/runbook.md#convsvctimingout

        - alert: ConvsvcShedding
          # A stuck converter fills its own kind's queue. Overload is one fault for all kinds.
          expr: |
            sum by (job, namespace) (
              kind_result:convsvc_reviews_failing:rate2m{job="convsvc", result="shed"}
              unless on (job, namespace, group, kind) ALERTS{job="convsvc", alertname="ConvsvcTimingOut"}
            )
          for: 30s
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
              kind_result:convsvc_reviews_failing:rate2m{job="convsvc", result!~"timeout|shed"}
            )
            unless on (job, namespace, group, kind) ALERTS{job="convsvc", alertname="ConvsvcTimingOut"}
          for: 30s
          labels:
            severity: critical
          annotations:
            summary: >-
              Conversions of
              {{ if eq $labels.kind "unknown" }}a kind that has no converter{{ else }}{{ $labels.kind }}.{{ $labels.group }}{{ end }}
              fail.
            description: *failures
            runbook_url: docs/runbook.md#convsvcfailing

        - alert: ConvsvcMostlyQuarantined
          expr: |
            group by (job, namespace, group, kind) (convsvc_mostly_quarantined{job="convsvc"} > 0)
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: Most objects of {{ $labels.kind }}.{{ $labels.group }} are served without some fields.
            description: >-
              Quarantine hides a faulty converter, and controllers act on what is left.
              Go back to the last converter that worked.
            runbook_url: docs/runbook.md#convsvcmostlyquarantined

    - name: convsvc
      rules:
        - alert: ConvsvcUnwatched
          # An API server has the conversion metric only after its first call to a webhook.
          expr: |
            namespace:convsvc_ready_replicas:sum{job="convsvc"} > 0
            unless on (job, namespace) convsvc_api_server_reachable{job="convsvc"}
            unless on () apiserver_crd_conversion_webhook_duration_seconds_count
            unless on (job, namespace) (
              sum by (job, namespace) (convsvc_reviews_total{job="convsvc"}) == 0
              and on () apiserver_current_inflight_requests
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Nothing watches whether the API server reaches convsvc.
            description: It has no canary, and the API server's conversion metric is not scraped, so a firewall would raise no alert.
            runbook_url: docs/runbook.md#convsvcunwatched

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
            or on (job, namespace) group by (job, namespace, crd) (
              convsvc_wiring_state{job="convsvc", state="no_converter"} > 0
              unless on (job, namespace, crd) convsvc_crd_unconverted{job="convsvc"} > 0
            )
          for: 3m
          labels:
            severity: warning
          annotations:
            summary: The converter {{ or $labels.source $labels.kind (print "for " $labels.crd) }} does not load{{ if $labels.crd }}, or lacks a version{{ end }}.
            description: convsvc status has the file, the line and the error.
            runbook_url: docs/runbook.md#convsvcconverternotloaded

        - alert: ConvsvcUpstreamDown
          # A warning, because a warm cache or an open connection may still serve. Failed calls page.
          expr: |
            group by (job, namespace, group, kind) (convsvc_upstream_up{job="convsvc"} == 0)
            unless on (job, namespace, group, kind)
            ALERTS{job="convsvc", alertname=~"ConvsvcTimingOut|ConvsvcFailing", alertstate="firing"}
          for: 3m
          labels:
            severity: warning
          annotations:
            summary: convsvc cannot connect to the upstream of {{ $labels.kind }}.{{ $labels.group }}.
            description: convsvc status has its address, the cause and the fix.
            runbook_url: docs/runbook.md#convsvcupstreamdown

        # The next four look back an hour, since a cached object is not converted again. A new pod
        # may count before its first scrape, so a series younger than that counts whole.
        - alert: ConvsvcObjectsQuarantined
          expr: |
            sum by (job, namespace, group, kind) (
              max_over_time(convsvc_quarantined_objects_total{job="convsvc"}[1h])
              unless last_over_time(convsvc_quarantined_objects_total{job="convsvc"}[6h] offset 1h)
              or increase(convsvc_quarantined_objects_total{job="convsvc"}[1h])
            ) > 0
            unless on (job, namespace, group, kind) ALERTS{job="convsvc", alertname="ConvsvcMostlyQuarantined"}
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
              max_over_time(convsvc_stash_size_ratio_count{job="convsvc"}[1h])
              - ignoring (le) max_over_time(convsvc_stash_size_ratio_bucket{job="convsvc", le="0.8"}[1h])
              unless last_over_time(convsvc_stash_size_ratio_count{job="convsvc"}[6h] offset 1h)
              or increase(convsvc_stash_size_ratio_count{job="convsvc"}[1h])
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
              max_over_time(convsvc_stash_entries_total{job="convsvc", action="dropped"}[1h])
              unless last_over_time(convsvc_stash_entries_total{job="convsvc", action="dropped"}[6h] offset 1h)
              or increase(convsvc_stash_entries_total{job="convsvc", action="dropped"}[1h])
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
              max_over_time(convsvc_stash_entries_total{job="convsvc", action="stranded"}[1h])
              unless last_over_time(convsvc_stash_entries_total{job="convsvc", action="stranded"}[6h] offset 1h)
              or increase(convsvc_stash_entries_total{job="convsvc", action="stranded"}[1h])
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

        - alert: ConvsvcCertificateRefused
          expr: |
            group by (job, namespace) (convsvc_certificate_refused{job="convsvc"} > 0)
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: convsvc has refused its newest certificate.
            description: The last good one serves on, but only until a pod restarts. convsvc status says why.
            runbook_url: docs/runbook.md#convsvccertificaterefused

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
            ALERTS{job="convsvc", alertname=~"Convsvc(Unconverted|Unreachable|GuardMissing|ConverterNotLoaded)", alertstate="firing"}
            unless on (job, namespace) ALERTS{
              job="convsvc", alertstate="firing", crd="",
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
              convsvc status says why.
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
