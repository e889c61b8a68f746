"""The pieces of PromQL that the dashboard's panels share."""

HERE = 'namespace=~"$namespace"'
KIND = f'{HERE}, kind=~"$kind"'
API_SERVER = "apiserver_crd_conversion_webhook_duration_seconds"
# An installation with no pod has no series, so look back as far as ConvsvcDown does.
CONVERTERS = f"last_over_time(convsvc_converter_info{{{KIND}}}[6h])"
INSTALLATIONS = (
    f'group by (namespace) (last_over_time(up{{job="convsvc", {HERE}}}[6h]) '
    f"or last_over_time(convsvc_build_info{{{HERE}}}[6h]))"
)


def rate(metric: str, selector: str, by: str = "", window: str = "$__rate_interval") -> str:
    """Return the query for a counter's rate, summed over replicas."""
    return f"sum by ({by}) (rate({metric}{{{selector}}}[{window}]))"


def counted(metric: str, selector: str, by: str, window: str) -> str:
    """Return the query for a counter's increase, with what a new series began with."""
    series = f"{metric}{{{selector}}}"
    # A gap in the scrapes does not make a series new.
    earlier = f"last_over_time({series}[6h] offset {window})"
    new = f"max_over_time({series}[{window}]) unless {earlier}"
    return f"sum by ({by}) ({new} or increase({series}[{window}]))"


def quantile(share: float, metric: str, selector: str, by: str = "") -> str:
    """Return the query for a histogram's quantile, with no line while nothing is observed."""
    buckets = rate(f"{metric}_bucket", selector, f"{by}, le".lstrip(", "))
    return f"histogram_quantile({share}, {buckets}) >= 0"


def of_our_crds(query: str) -> str:
    """Keep the API server's series for our CRDs, and give each its installation's namespace.

    Where a converter's CRD is not known, every CRD of its group counts.
    """
    named = f'label_replace({query}, "crd", "$1", "crd_name", "(.+)")'
    grouped = f'label_replace({named}, "group", "$1", "crd_name", "[^.]+[.](.+)")'
    unnamed = CONVERTERS.replace(KIND, f'{KIND}, crd=""')

    def joined(label: str, converters: str) -> str:
        one = f"topk by ({label}) (1, group by (namespace, {label}) ({converters}))"
        return f"{grouped} * on ({label}) group_left (namespace) {one}"

    return f"({joined('crd', CONVERTERS)} or on (crd_name) {joined('group', unnamed)})"


def failing(window: str) -> dict[str, str]:
    """Return the legend and query that say which kind fails, to which version, and why."""
    failed = f'{KIND}, result!~"success|quarantined|bad_request"'
    query = rate(
        "convsvc_reviews_total", failed, "namespace, group, kind, to_version, result", window
    )
    return {"{{kind}}.{{group}} to {{to_version}}: {{result}}": f"{query} > 0"}


def replicas(metric: str, by: str = "", selector: str = "") -> str:
    """Return the query that counts the replicas on which a gauge is set."""
    labels = ", ".join(filter(None, ["namespace", by]))
    return f"sum by ({labels}) ({metric}{{{', '.join(filter(None, [HERE, selector]))}}}) > 0"
