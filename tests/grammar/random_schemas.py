"""Seeded schemas and values over one small stock of names and numbers, so that they often meet."""

KEYS = ["a", "b", "ab", "é"]
TEXTS = ["", "a", "b", "ab", "aab", "ba", "a\nb", '"', "é", "🙂", "a<", "<b>", "1", "a b\\", "\x7f"]
TEXTS += ["2024-02-29", "2023-02-29", "a@b.c", "aaaaaaaa"]
NUMBERS = [0, 1, 2, 3, 5, 6, 10, 12, 100, -1, -3, 0.5, 0.25, 1.5, -2.5, 99.75, 0.1, 3e-05, 2**63]
PATTERNS = ["a", "^a", "b$", "^[ab]+$", "^(a|ba)*$", "^.{2,3}$", "^[^a]*$", "^a?b", "^(?!a)", "<"]
TYPES = ["string", "number", "integer", "boolean", "null", "array", "object"]


def random_value(rng, depth=2):
    kind = rng.choice("ssnnbz" + "aaoo" * (depth > 0))
    if kind == "a":
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    if kind == "o":
        return {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randint(0, 3))}
    return rng.choice({"s": TEXTS, "n": NUMBERS, "b": [True, False], "z": [None]}[kind])


def random_schema(rng, depth=3, kind=None, refer=False):
    """Objects say whether they are open, since the tag reads silence as closed."""
    if rng.random() < 0.06:
        return rng.random() < 0.7
    kind = kind or rng.choice(TYPES[:3] * 2 + TYPES[3:] + TYPES[5:] * (depth > 0))

    def inner():
        return random_schema(rng, depth - 1, refer=True) if depth > 0 else {}

    def same():
        return random_schema(rng, depth - 1, kind)

    def some(make, most=3):
        return [make() for _ in range(rng.randint(1, most))]

    def keys():
        return rng.sample(KEYS, rng.randint(1, 2))

    def count():
        return rng.randint(0, 3)

    numeric = dict.fromkeys(
        ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], lambda: rng.choice(NUMBERS)
    ) | {"multipleOf": lambda: rng.choice([2, 3, 5, 0.5, 0.25, 0.1])}
    makers = {
        "string": {
            "minLength": count,
            "maxLength": count,
            "pattern": lambda: rng.choice(PATTERNS),
            "format": lambda: rng.choice(["date", "email"]),
            "enum": lambda: rng.sample(TEXTS, 3),
        },
        "number": numeric,
        "integer": numeric,
        "array": {
            "items": inner,
            "prefixItems": lambda: some(inner, 2),
            "minItems": count,
            "maxItems": count,
            "contains": inner,
            "maxContains": count,
            "minContains": count,
            "uniqueItems": lambda: True,
        },
        "object": {
            "properties": lambda: {key: inner() for key in keys()},
            "required": keys,
            "additionalProperties": lambda: rng.choice([False, inner()]),
            "patternProperties": lambda: {rng.choice(PATTERNS): inner()},
            "propertyNames": lambda: random_schema(rng, 0, "string"),
            "minProperties": count,
            "maxProperties": count,
            "dependentRequired": lambda: {rng.choice(KEYS): keys()},
            "dependentSchemas": lambda: {rng.choice(KEYS): same() if depth > 0 else {}},
        },
    }.get(kind, {})
    schema = {"type": rng.choice([kind] * 5 + [[kind, "null"]])} if rng.random() < 0.7 else {}
    for keyword in rng.sample(sorted(makers), min(len(makers), rng.randint(0, 3))):
        schema[keyword] = makers[keyword]()
    if "properties" in schema:
        schema.setdefault("additionalProperties", True)
    logic = rng.choice(["allOf", "anyOf", "oneOf", "not", "if", "enum", "$ref", *[None] * 5])
    if logic == "enum":
        schema["enum"] = some(lambda: random_value(rng, 1), 5)
    elif logic == "$ref" and refer:
        schema["$ref"] = "#/$defs/shared"
    elif logic == "not" and depth > 0:
        schema["not"] = same()
    elif logic == "if" and depth > 0:
        schema |= {"if": same(), rng.choice(["then", "else"]): same()}
    elif logic in ("allOf", "anyOf", "oneOf") and depth > 0:
        schema[logic] = some(same)
    return schema


def random_parameters(rng):
    return {
        "type": "object",
        "properties": {"value": random_schema(rng, 2, refer=True)},
        "required": ["value"],
        "$defs": {"shared": random_schema(rng, 1)},
    }
