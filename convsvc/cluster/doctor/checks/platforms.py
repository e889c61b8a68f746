"""Likely causes of a failed call that come with the platform: firewalls, overlays, the kubelet."""

from convsvc.cluster.doctor.observe.route import NetworkRoute
from convsvc.cluster.doctor.report import LikelyCause

_KUBELET_PORT = 10250
_OPEN_ON_GKE = (443, _KUBELET_PORT)
# The DaemonSets of network plugins that can give pods addresses outside the VPC.
_OVERLAYS = ("calico-node", "canal", "cilium", "weave-net", "kube-flannel-ds", "antrea-agent")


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
