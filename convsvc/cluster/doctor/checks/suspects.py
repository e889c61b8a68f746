"""Likely causes of a failed call, such as a firewall, a tunnel, a policy or a mesh."""

import json
from ipaddress import ip_address, ip_network

from convsvc.cluster.doctor.observe.route import NetworkRoute
from convsvc.cluster.doctor.report import LikelyCause, command, patch_command
from convsvc.kube.pods import containers, port_number
from convsvc.kube.selectors import selects
from convsvc.kube.values import JsonObject
from convsvc.text import some

_KUBELET_PORT = 10250
_OPEN_ON_GKE = (443, _KUBELET_PORT)
# The DaemonSets of network plugins that can give pods addresses outside the VPC.
_OVERLAYS = ("calico-node", "canal", "cilium", "weave-net", "kube-flannel-ds", "antrea-agent")
# A sidecar's name, and the annotation that lists the ports that it leaves alone.
_SIDECARS = {
    "istio-proxy": "traffic.sidecar.istio.io/excludeInboundPorts",
    "linkerd-proxy": "config.linkerd.io/skip-inbound-ports",
}


def kubelet_port(route: NetworkRoute) -> LikelyCause | None:
    """Find a pod that shares its address with a kubelet, which has taken the port."""
    if route.port != _KUBELET_PORT:
        return None
    for pod in route.pods:
        if "eks.amazonaws.com/fargate-profile" in pod["metadata"].get("labels", {}):
            where = "Fargate"
        elif pod["spec"].get("hostNetwork"):
            where = "the host network"
        else:
            continue
        return LikelyCause(
            "kubelet-port",
            f"The pod {pod['metadata']['name']} runs on {where}, where port {route.port} is the "
            "kubelet's, so calls do not reach the webhook.",
            "Move the webhook, and its Service's targetPort, to another port, such as 10260.",
        )
    return None


def eks_overlay(route: NetworkRoute) -> LikelyCause | None:
    """Find an overlay network on EKS, whose control plane reaches only addresses of the VPC."""
    if route.pods and all(pod["spec"].get("hostNetwork") for pod in route.pods):
        return None
    daemons = {each["metadata"]["name"]: each for each in route.daemon_sets}
    overlay = next((name for name in _OVERLAYS if name in daemons), None)
    # Beside the VPC plugin, Calico and Cilium only enforce policy.
    vpc_plugin = daemons.get("aws-node", {}).get("status", {}).get("desiredNumberScheduled")
    if overlay is None or vpc_plugin:
        return None
    return LikelyCause(
        "eks-overlay",
        f"This is EKS, and {overlay} runs in place of the VPC network plugin. "
        "The control plane has no route to pods on an overlay network.",
        "Run the webhook with hostNetwork: true and dnsPolicy: ClusterFirstWithHostNet, "
        f"on a free port other than {_KUBELET_PORT}.",
    )


def firewall(route: NetworkRoute) -> LikelyCause | None:
    """Name the firewall that may stand between the control plane and the pods' port."""
    port = route.port
    if port in _OPEN_ON_GKE:  # Other platforms open these ports too, for the kubelet.
        return None
    if route.agents or route.platform == "aks":  # The calls come through a tunnel.
        return None
    if route.platform == "eks":
        return LikelyCause(
            "eks-security-group",
            f"This is EKS, and the pods listen on port {port}. If the nodes have their own "
            "security group, it may not admit the control plane there.",
            "Open the port. NODE_GROUP and CLUSTER_GROUP are the two security groups' ids:",
            (
                "aws ec2 authorize-security-group-ingress --group-id NODE_GROUP "
                f"--source-group CLUSTER_GROUP --protocol tcp --port {port}",
            ),
        )
    if route.platform == "other":
        return LikelyCause(
            "firewall",
            f"The pods listen on port {port}, which a firewall may close to the control plane.",
            f"Allow TCP port {port} from the control plane to the nodes and pods.",
        )
    where = "This is GKE, where a private cluster's" if route.platform else "On private GKE, the"
    return LikelyCause(
        "gke-firewall",
        f"The pods listen on port {port}. {where} default firewall lets the control plane reach "
        "only ports 443 and 10250, and drops the rest.",
        "Move the webhook to port 10250, or open the port. "
        "The first command shows NETWORK, RANGE and TAG for the second:",
        (
            "gcloud compute firewall-rules list --filter 'name~^gke-.*-master$' "
            "--format 'table(name,network,sourceRanges.list(),targetTags.list())'",
            f"gcloud compute firewall-rules create allow-webhook-{port} --direction INGRESS "
            f"--action ALLOW --rules tcp:{port} "
            "--network NETWORK --source-ranges RANGE --target-tags TAG",
        ),
    )


def konnectivity(route: NetworkRoute) -> LikelyCause | None:
    """Name the tunnel through which the API server's calls enter the cluster."""
    if not (route.agents or route.platform == "aks"):
        return None
    running = sum(each.get("status", {}).get("phase") == "Running" for each in route.agents)
    key = "app" if route.platform == "aks" else "k8s-app"
    key = next(
        ("app" if "app" in a["metadata"]["labels"] else "k8s-app" for a in route.agents), key
    )
    return LikelyCause(
        "konnectivity",
        "The API server's calls come through a tunnel, and leave the konnectivity-agent pods in "
        f"kube-system, of which {running} of {len(route.agents)} run.",
        f"See that the agents run, and that nothing stops them on the way to port {route.port} of "
        "the pods: an egress policy in kube-system, or a firewall between nodes.",
        (command("kubectl", "logs", "-n", "kube-system", "-l", f"{key}=konnectivity-agent"),),
    )


def network_policy(route: NetworkRoute) -> LikelyCause | None:
    """Find policies that isolate the pods, and do not admit the API server's calls."""
    for labels in [pod["metadata"].get("labels", {}) for pod in route.pods] or [route.selector]:
        isolating = [
            policy
            for policy in route.policies
            if "Ingress" in policy["spec"]["policyTypes"]
            and selects(policy["spec"].get("podSelector", {}), labels)
        ]
        rules = [rule for policy in isolating for rule in policy["spec"].get("ingress", [])]
        peers = [rule.get("from") for rule in rules if _covers_port(rule, route)]
        ranges = [each["ipBlock"]["cidr"] for p in peers for each in p or [] if "ipBlock" in each]
        if not isolating or not all(peers) or {"0.0.0.0/0", "::/0"} & set(ranges):
            continue
        admitting = [peer for each in peers for peer in each]
        if route.agents and all(any(_admits(p, a, route) for p in admitting) for a in route.agents):
            continue
        admitted = f"only {some(ranges)}" if ranges else "only some pods" if peers else "nobody"
        caller = "the konnectivity-agent pods" if route.agents else "the control plane"
        return LikelyCause(
            "network-policy",
            f"NetworkPolicy {some([each['metadata']['name'] for each in isolating])} admits "
            f"{admitted} to port {route.port}, and the API server calls from {caller}.",
            "Admit that port from anywhere:",
            (_allow(route, isolating[0]["spec"].get("podSelector", {})),),
        )
    return None


def mesh(route: NetworkRoute) -> LikelyCause | None:
    """Find a mesh that intercepts the port. The API server cannot speak its mutual TLS."""
    for pod in route.pods:
        name, annotations = pod["metadata"]["name"], pod["metadata"].get("annotations", {})
        if annotations.get("ambient.istio.io/redirection") == "enabled":
            return LikelyCause(
                "mesh",
                f"The pod {name} is in Istio's ambient mesh and the API server is not, "
                "so strict mutual TLS turns it away.",
                "Take the pods out of the mesh:",
                _patch_template(pod, {"labels": {"istio.io/dataplane-mode": "none"}}),
            )
        for sidecar in {each["name"] for each in containers(pod)} & _SIDECARS.keys():
            key = _SIDECARS[sidecar]
            skipped = annotations.get(key, "").replace(",", " ").split()
            if str(route.port) not in skipped:
                ports = ",".join([*skipped, str(route.port)])
                return LikelyCause(
                    "mesh",
                    f"The pod {name} has the sidecar {sidecar}, which takes port {route.port}. The "
                    "API server is outside the mesh, so a demand for mutual TLS turns it away.",
                    f"Let the port bypass the sidecar, by the pod annotation {key}:",
                    _patch_template(pod, {"annotations": {key: ports}}),
                )
    return None


def _admits(peer: JsonObject, agent: JsonObject, route: NetworkRoute) -> bool:
    """Tell whether a policy's peer takes in a Konnectivity agent."""
    if block := peer.get("ipBlock"):
        if not (address := agent.get("status", {}).get("podIP")):
            return False
        inside = [
            ip_address(address) in ip_network(each, strict=False)
            for each in (block["cidr"], *block.get("except", []))
        ]
        return inside[0] and not any(inside[1:])
    if "namespaceSelector" in peer:
        in_namespace = selects(peer["namespaceSelector"], route.agents_namespace_labels)
    else:
        in_namespace = route.service.namespace == agent["metadata"]["namespace"]
    return in_namespace and selects(peer.get("podSelector", {}), agent["metadata"]["labels"])


def _covers_port(rule: JsonObject, route: NetworkRoute) -> bool:
    def covers(entry: JsonObject) -> bool:
        port = entry.get("port", route.port)
        if isinstance(port, str):
            return port_number(route.pods, port) == route.port
        return bool(port <= route.port <= (entry.get("endPort") or port))

    entries = rule.get("ports") or [{}]
    return any(covers(each) for each in entries if each.get("protocol", "TCP") == "TCP")


def _allow(route: NetworkRoute, isolated: JsonObject) -> str:
    # Selecting a pod that no policy selected before would isolate it, so stay within `isolated`.
    selector = isolated | {"matchLabels": isolated.get("matchLabels", {}) | route.selector}
    policy = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": f"allow-{route.service.name}", "namespace": route.service.namespace},
        "spec": {"podSelector": selector, "ingress": [{"ports": [{"port": route.port}]}]},
    }
    return f"{command('echo', json.dumps(policy, separators=(',', ':')))} | kubectl apply -f -"


def _patch_template(pod: JsonObject, metadata: JsonObject) -> tuple[str, ...]:
    """Return the command that changes the pod's template, in the workload that owns it."""
    owner = next(iter(pod["metadata"].get("ownerReferences", [])), None)
    if owner is None:
        workload = "deployment/NAME"
    elif owner["kind"] == "ReplicaSet":
        workload = f"deployment/{owner['name'].rpartition('-')[0]}"
    else:
        workload = f"{owner['kind'].lower()}/{owner['name']}"
    patch = {"spec": {"template": {"metadata": metadata}}}
    return (patch_command(workload, "-n", pod["metadata"]["namespace"], patch=patch),)
