"""Inputs that are nearly right, since those get furthest into a parser."""

import json

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st


def seeded(examples):
    # Shrinking against a router that has hung would take a time-out for each step.
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=examples,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def one_of(*values):
    return st.sampled_from(values)


NAMES = one_of("a", "b", "value", "", "a/b", "~", "$ref", "名", "a b", "é" * 150)
WORDS = one_of(
    *["5", "-0", "1e400", "true", " RED ", "[1]", '{"a":"1"}', "{", "null", "\0", "\U0001f600" * 120, "İß"],
    *["2026/12/25", "2026年12月25日", "2026-02-30", "2026-12-25 10:00", "99999999999999999999999", "９"],
)
NUMBERS = one_of(0, 1, -1, 2, 0.5, 1e308, 5e-324, 2**32, 2**63, 2**64, -(2**63) - 1, 10**30)
SCALARS = st.none() | st.booleans() | NUMBERS | WORDS | st.text(max_size=8)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3), max_leaves=8
)


@st.composite
def damaged(draw, values):
    """JSON text with a stretch of it replaced."""
    text = json.dumps(draw(values), ensure_ascii=draw(st.booleans())).encode()
    at = draw(st.integers(0, len(text)))
    patch = one_of(
        b"", b'"', b"\\", b"\\ud800", b"\xff", b"\xef\xbb\xbf", b"1e999", b"NaN", b'"a":1,"a":2,', b"[" * 200
    )
    return text[:at] + draw(patch) + text[at + draw(one_of(0, 1, 1000)) :]


def keywords(inner):
    by_name = st.dictionaries(NAMES, inner, max_size=3)
    several = st.lists(inner, min_size=1, max_size=3)
    holding_one = one_of("items", "not", "if", "then", "contains", "additionalProperties", "unevaluatedProperties")
    pairs = (
        st.tuples(one_of("properties", "patternProperties", "dependentSchemas"), by_name)
        | st.tuples(one_of("anyOf", "oneOf", "allOf", "prefixItems"), several)
        | st.tuples(holding_one, inner)
        | LEAF_KEYWORDS
    )
    return st.lists(pairs, min_size=1, max_size=3).map(dict)


REFERENCES = one_of("#", "#/$defs/a", "#/$defs/b", "#/properties/value", "#/nowhere", "#%", "other.json")
LEAF_KEYWORDS = st.one_of(
    st.tuples(st.just("type"), one_of("object", "array", "string", "integer", "boolean", ["number", "null"])),
    st.tuples(one_of("$ref", "$dynamicRef"), REFERENCES),
    st.tuples(one_of("minimum", "maximum", "multipleOf", "minLength", "maxItems", "minProperties"), NUMBERS),
    st.tuples(st.just("pattern"), one_of("^a+$", "(", r"(a*)*\1", "(?<!a)b", "(a{999}){999}", r"\p{L}", "")),
    st.tuples(st.just("format"), one_of("date", "date-time", "uri", "regex", "email", "duration", "other")),
    st.tuples(st.just("required"), st.lists(NAMES, max_size=2, unique=True)),
    st.tuples(one_of("const", "default"), VALUES),
    st.tuples(st.just("enum"), st.lists(VALUES, min_size=1, max_size=3)),
)
SCHEMAS = st.recursive(st.lists(LEAF_KEYWORDS, max_size=2).map(dict), keywords, max_leaves=5)
ROOTS = st.builds(
    lambda value, a, b: {"type": "object", "properties": {"value": value}, "$defs": {"a": a, "b": b}}, *[SCHEMAS] * 3
)
PATHS = one_of("$", "$.", "$.input.value", "$.steps.a", "$.steps.b[0]", "$..*", "$.input[?@.a]", "$.[" * 9, "$.名")
TEMPLATES = PATHS | st.dictionaries(NAMES, PATHS | VALUES, max_size=2)
SKILLS = one_of("t.c0", "t_c1", "t.", "", "a.b.c", "名")
VERSIONS = one_of("1", "v1.2", "^1", ">=1, <3", "1.0.0-é", "*", "v", "1." * 60, "18446744073709551616", "~1.x")
URLS = one_of("http://127.0.0.1/{value}", "http://{a}/", "${A}/x", "${", "http://127.0.0.1/{", "://", "é", "")
KEYS = {
    "version": VERSIONS,
    "description": WORDS,
    "effect": one_of("read", "write", "idempotent"),
    "output_schema": ROOTS,
    "capabilities": st.lists(NAMES, max_size=2),
    "injected": st.lists(NAMES, max_size=2),
    "degraded": st.dictionaries(NAMES, st.fixed_dictionaries({"fields": st.lists(NAMES, max_size=2)}), max_size=1),
    "timeout_ms": NUMBERS,
    "retry_policy": st.dictionaries(one_of("max_attempts", "backoff_factor", "attempt_timeout_ms"), NUMBERS),
    "qos": st.dictionaries(one_of("availability", "p95_latency_ms"), NUMBERS | one_of("99%", "%", "NaN%")),
    "endpoints": st.lists(st.fixed_dictionaries({"url": URLS}, optional={"result": PATHS}), max_size=2),
    "fallback": st.lists(
        st.fixed_dictionaries({"value": VALUES})
        | st.fixed_dictionaries({"skill": SKILLS}, optional={"version": VERSIONS, "arguments": TEMPLATES}),
        max_size=2,
    ),
    "flow": st.fixed_dictionaries(
        {"steps": st.lists(st.fixed_dictionaries({"id": NAMES, "skill": SKILLS, "arguments": TEMPLATES}), max_size=2)},
        optional={"result": TEMPLATES},
    ),
}
CONTRACT_KEYS = st.lists(
    st.one_of(st.tuples(st.just(key), values) for key, values in KEYS.items()) | st.tuples(one_of(*KEYS), VALUES),
    max_size=2,
).map(dict)
