// Reads as much of JSON Schema as a table or a form can show. The router does the checking.

/** Schemas may refer to themselves, so they are followed only so far. */
export const MAX_DEPTH = 3;

/** @type {[string, string][]} */
const RULES = [
  ["minimum", "at least"], ["exclusiveMinimum", "above"], ["maximum", "at most"], ["exclusiveMaximum", "below"],
  ["multipleOf", "a multiple of"], ["minLength", "least length"], ["maxLength", "greatest length"],
  ["minItems", "fewest items"], ["maxItems", "most items"], ["format", "format"], ["pattern", "matches"],
];

/** @param {any} root @param {string} reference */
function lookUp(root, reference) {
  const steps = reference.split("/").slice(1).map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
  return reference.startsWith("#") ? steps.reduce((node, step) => node?.[step], root) : null;
}

/** @param {unknown} value @returns {any[]} */
const listOf = (value) => (Array.isArray(value) ? value : []);

/**
 * The same schema with its reference followed, its `allOf` merged, and "or null" taken out.
 * @param {any} schema @param {any} root @returns {any}
 */
export function plain(schema, root, depth = 0) {
  if (typeof schema !== "object" || !schema || depth > MAX_DEPTH) return {};
  const branches = listOf(schema.anyOf ?? schema.oneOf).filter((branch) => branch?.type !== "null");
  const parts = [
    typeof schema.$ref === "string" && lookUp(root, schema.$ref),
    branches.length === 1 && branches[0],
    ...listOf(schema.allOf).slice(0, 8),
  ];
  const all = [...parts.filter(Boolean).map((part) => plain(part, root, depth + 1)), schema];
  const merged = all.reduce((sum, part) => ({ ...sum, ...part }));
  const types = [merged.type ?? []].flat().filter((type) => type !== "null");
  return {
    ...merged,
    type: types.length > 1 ? types : types[0],
    enum: "const" in merged ? [merged.const] : Array.isArray(merged.enum) ? merged.enum : undefined,
    branches: branches.length > 1 ? branches : undefined,
    properties: all.reduce((sum, part) => ({ ...sum, ...part.properties }), {}),
    required: all.flatMap((part) => listOf(part.required)),
  };
}

/** @param {any} schema One that is plain. @param {any} root */
export function membersOf(schema, root) {
  return Object.entries(schema.properties ?? {}).map(([name, member]) =>
    ({ name, schema: plain(member, root), isRequired: schema.required.includes(name) }));
}

/** @param {any} schema One that is plain. @param {any} root @returns {string} */
export function typeOf(schema, root, depth = 0) {
  const inner = (/** @type {any} */ part) => typeOf(plain(part, root), root, depth + 1);
  if (depth >= MAX_DEPTH) return "…";
  if (schema.branches) return schema.branches.slice(0, 8).map(inner).join(" or ");
  if (schema.type === "array" && schema.items) return `list of ${inner(schema.items)}`;
  return [schema.type ?? (schema.enum ? "choice" : "anything")].flat().join(" or ");
}

/** Its limits, in words. @param {any} schema One that is plain. */
export function rulesOf(schema) {
  const text = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value));
  return [
    schema.enum && `one of ${schema.enum.map(text).join(", ")}`,
    ...RULES.map(([key, name]) => key in schema && `${name} ${text(schema[key])}`),
    schema.default != null && `default ${text(schema.default)}`,
  ].filter(Boolean).join(" · ");
}
