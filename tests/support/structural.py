"""Random structural schemas, and random values for them. Nothing here uses convsvc's `Schema`."""

OPEN = "x-kubernetes-preserve-unknown-fields"
EMBEDDED = "x-kubernetes-embedded-resource"
INT_OR_STRING = "x-kubernetes-int-or-string"
# The last two are special in an embedded resource, and must be ordinary everywhere else.
NAMES = ("a", "b", "c", "kind", "metadata")
SCALARS = {
    "string": ("", "text"),
    "integer": (0, 7, 2**53 + 1),
    "number": (0, 1.5, 2.0),
    "boolean": (False, True),
}
TIMES = ("2024-02-29T12:00:00Z", "2001-02-03T04:05:06.789+01:00")
OWNER = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u"}
MANAGER = {"manager": "m", "operation": "Update", "fieldsType": "FieldsV1"}
# Values that the API server accepts in an embedded resource's metadata, besides null.
METADATA = {
    "name": ("", "x"),
    "generateName": ("", "x-"),
    "namespace": ("", "n"),
    "uid": ("", "u"),
    "resourceVersion": ("", "1"),
    "selfLink": ("", "/x"),
    "generation": (0, 3),
    "creationTimestamp": TIMES,
    "deletionTimestamp": TIMES,
    "deletionGracePeriodSeconds": (0, 30),
    "labels": ({}, {"a": "x"}, {"a": None}, {"a": "", "b": None, "c": "x"}),
    "annotations": ({}, {"a": "x"}, {"b": None}),
    "finalizers": ([], ["example.com/f"]),
    "ownerReferences": (
        [],
        [{**OWNER, "controller": False, "unknown": 1}],
        [{**OWNER, "controller": None, "blockOwnerDeletion": True}],
    ),
    "managedFields": (
        [],
        [{**MANAGER, "fieldsV1": {"f:a": {}}, "time": TIMES[1], "subresource": ""}],
        [{**MANAGER, "fieldsV1": {}, "time": None, "unknown": 1}],
        [{**MANAGER, "fieldsV1": None}],
    ),
    "unknown": ("x", {"a": 1}),
    "Name": ("x",),
}


def random_schema(rng, depth, in_map=False):
    shapes = ("object", "list", "map", "any-map", "untyped", "embedded", "scalar")
    shape = rng.choice(shapes) if depth else "scalar"

    def child(in_map=in_map):
        return random_schema(rng, rng.randrange(depth), in_map)

    def fields(names=NAMES):
        return {name: child() for name in rng.sample(names, rng.randint(1, 3))}

    if shape == "scalar":
        schema = dict(rng.choice([*({"type": t} for t in SCALARS), {INT_OR_STRING: True}]))
    elif shape == "list":
        schema = {"type": "array", "items": child()}
    elif shape == "map":
        schema = {"type": "object", "additionalProperties": child(in_map=True)}
    elif shape == "embedded":
        schema = {"type": "object", EMBEDDED: True, "properties": fields(NAMES[:3])}
        schema["properties"] |= _listed_envelope(rng)
        if rng.random() < 0.2:
            schema = {"type": "object", EMBEDDED: True, OPEN: True}
    else:
        schema = {OPEN: True} if shape == "untyped" else {"type": "object"}
        if rng.random() < (0.9 if shape == "object" else 0.4):
            schema["properties"] = fields()
        if shape == "any-map":
            schema["additionalProperties"] = True
        if shape == "untyped" and rng.random() < 0.3:
            schema["items"] = child()
        if shape == "untyped" and "properties" not in schema and rng.random() < 0.3:
            schema["additionalProperties"] = rng.choice((True, child(in_map=True)))
    if shape != "scalar" and rng.random() < 0.25:
        schema[OPEN] = True
    if rng.random() < 0.3:
        schema["nullable"] = True
    if rng.random() < 0.35:
        # The API server does not look for unknown fields in the defaults beneath a map.
        schema["default"] = random_value(rng, schema, nulls=False, unknown=in_map)
    return schema


def _listed_envelope(rng):
    def some(schema, *defaults):
        nullable = {"nullable": True} if rng.random() < 0.3 else {}
        default = {"default": rng.choice(defaults)} if defaults and rng.random() < 0.3 else {}
        return {**schema, **nullable, **default}

    def subset(fields):
        return {name: field for name, field in fields.items() if rng.random() < 0.6}

    text = {"type": "string"}
    labels = rng.choice(
        ({}, {"additionalProperties": some(text)}, {"properties": {"a": some(text, "d")}})
    )
    fields = {
        "name": some(text, "d", ""),
        "labels": some({"type": "object", **labels}, {"a": "d"}, {}),
        "unlisted": some(text, "d"),
    }
    inner = rng.choice(({}, {OPEN: True}, {"properties": subset(fields)}))
    metadata = some({"type": "object", **inner}, {}, {"namespace": "d", "unknown": 1})
    return subset({"apiVersion": text, "kind": text, "metadata": metadata})


def random_value(rng, schema, *, nulls=True, unknown=True, mistyped=False):
    """Return a value that is valid once it is pruned and defaulted, unless it is `mistyped`."""

    def child(schema, in_list=False):
        prunable = nulls and (not in_list or "default" in schema or mistyped)
        if (schema.get("nullable") or prunable) and rng.random() < 0.25:
            return None
        return random_value(rng, schema, nulls=nulls, unknown=unknown, mistyped=mistyped)

    kind = schema.get("type")
    if mistyped and kind and rng.random() < 0.1:
        return [_anything(rng)] if kind == "object" else {"a": _anything(rng)}
    if schema.get(INT_OR_STRING):
        return rng.choice((0, 80, "", "50%"))
    kind = kind or rng.choice(("object", "object", "array", *SCALARS))
    if kind in SCALARS:
        return rng.choice(SCALARS[kind])
    if kind == "array":
        items = schema.get("items")
        return [child(items, True) if items else _anything(rng) for _ in range(rng.randrange(3))]
    listed, others = schema.get("properties", {}), schema.get("additionalProperties")
    value = {}
    for name in NAMES[:3] if schema.get(EMBEDDED) else NAMES:
        if rng.random() < (0.35 if name in listed else 0.65):
            continue
        if name in listed or isinstance(others, dict):
            value[name] = child(listed.get(name, others))
        elif unknown or (schema.get(OPEN) and not others):
            value[name] = _anything(rng)
        elif others:
            value[name] = rng.choice((None, 1, {}, [{}, "text"]))
    if schema.get(EMBEDDED):
        value |= {"apiVersion": "example.com/v1", "kind": "Example"}
        if rng.random() < 0.8:
            value["metadata"] = _metadata(rng) if nulls else {"name": "x", "unknown": 1}
    return value


def _metadata(rng):
    names = {*rng.sample(list(METADATA), rng.randrange(5)), *rng.sample(["name", "labels"], 1)}
    metadata = {name: rng.choice((None, *METADATA[name])) for name in sorted(names)}
    return None if rng.random() < 0.15 else metadata


def _anything(rng, depth=3):
    shape = rng.choice(("object", "list", "scalar")) if depth else "scalar"
    if shape == "object":
        return {name: _anything(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(3))}
    if shape == "list":
        return [_anything(rng, depth - 1) for _ in range(rng.randrange(3))]
    return rng.choice((None, None, 0, "text", False))
