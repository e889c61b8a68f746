"""Small CRDs for the tests of `new` and `check`."""

import subprocess
import sys

TEXT = {"type": "string"}
INTEGER = {"type": "integer"}
BOOLEAN = {"type": "boolean"}


def fields(**properties):
    return {"type": "object", "properties": properties}


def list_of(items, **rules):
    return {"type": "array", "items": items, **rules}


def map_of(values):
    return {"type": "object", "additionalProperties": values}


def enum(*values):
    return {"type": "string", "enum": list(values)}


def described(schema, description):
    return {**schema, "description": description}


def crd_of(*specs, kind="Widget", group="example.com", names=("v1", "v2", "v3")):
    """Return a CRD with one version for each schema of `spec`; the first is stored."""
    plural = f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced",
            "versions": [
                {
                    "name": name,
                    "served": True,
                    "storage": name == names[0],
                    "schema": {"openAPIV3Schema": fields(spec=spec)},
                }
                for name, spec in zip(names, specs, strict=False)
            ],
        },
    }


def convsvc(*args, **options):
    command = [sys.executable, "-m", "convsvc", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
