"""The converter that the README shows."""

from convsvc import Converter, Version, added, move, split, unwrap

steps = [
    split("spec.hostPort", "{host}:{port:int}"),  # "db:5432" -> host: db, port: 5432
    move("spec.image", to="spec.imageRef"),
    unwrap("spec.tls"),  # [x] -> x
    added("spec.retries"),  # survives a write by a v1 client
]
converter = Converter("example.com/Widget", Version("v1"), Version("v2", *steps), crd="crd.yaml")
