"""The shipped converters, and the published CRDs and examples that they are for."""

import gzip

from convsvc.plugins.discovery import bundled_folder
from convsvc.plugins.loading import load_all
from convsvc.yaml.codec import load

CORPUS_FOLDERS = {
    "authproxyworkload": "authproxyworkload",
    "cronjob": "cronjob",
    "opentelemetrycollector": "otelcollector",
    "profilerecording": "spo",
    "subnetwork": "subnetwork",
}


def shipped(name):
    [loaded] = load_all([bundled_folder() / name])
    return loaded


def read(path):
    data = path.read_bytes()
    return load((gzip.decompress(data) if path.suffix == ".gz" else data).decode())


def sample(name, stem):
    return read(bundled_folder() / name / "samples" / f"{stem}.yaml")


def published_crd(corpus, name):
    [path] = (corpus / CORPUS_FOLDERS[name]).glob("crd.yaml*")
    return read(path)


def published_examples(corpus, name, version="*"):
    paths = sorted((corpus / CORPUS_FOLDERS[name]).glob(f"examples/{version}/*.yaml"))
    assert paths
    return {path.stem if version != "*" else str(path): read(path) for path in paths}


def version_of(obj):
    return obj["apiVersion"].partition("/")[2]
