"""Many small requests to a sandbox, over one connection."""

import base64
import json
import ssl

import httpx2


def admin_client(sandbox):
    config = json.loads(sandbox.kubeconfig.read_text())
    authority = base64.b64decode(config["clusters"][0]["cluster"]["certificate-authority-data"])
    return httpx2.Client(
        base_url=sandbox.url,
        verify=ssl.create_default_context(cadata=authority.decode()),
        headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
        trust_env=False,
        timeout=60,
    )


def create(client, crd, version, spec, *, dry_run=True, **metadata):
    """Create an object of `crd`, and return the response."""
    group, names = crd["spec"]["group"], crd["spec"]["names"]
    obj = {
        "apiVersion": f"{group}/{version}",
        "kind": names["kind"],
        "metadata": {"generateName": "example-", **metadata},
        "spec": spec,
    }
    # Without `Ignore`, each unknown field would come back as a header.
    options = {"fieldValidation": "Ignore"} | ({"dryRun": "All"} if dry_run else {})
    return client.post(objects_url(crd, version), params=options, json=obj)


def objects_url(crd, version):
    spec = crd["spec"]
    return f"/apis/{spec['group']}/{version}/namespaces/default/{spec['names']['plural']}"
