// Writes the little YAML that a Kubernetes resource needs.

/**
 * Undefined values are left out.
 * @param {object} mapping
 * @returns {string}
 */
export function toYaml(mapping) {
  const entries = Object.entries(mapping).filter(([, value]) => value !== undefined);
  return entries.map(([key, value]) => `${scalar(key)}:${nested(value)}`).join("\n");
}

/** @param {unknown} value */
function nested(value) {
  if (typeof value !== "object" || value === null) return ` ${scalar(value)}`;
  if (!Array.isArray(value)) return `\n${toYaml(value).replace(/^/gm, "  ")}`;
  if (value.every((item) => typeof item !== "object")) return ` [${value.map(scalar).join(", ")}]`;
  return value.map((item) => `\n  - ${toYaml(item).replaceAll("\n", "\n    ")}`).join("");
}

/** @param {unknown} value */
function scalar(value) {
  if (typeof value !== "string") return String(value);
  const isPlain = /^[A-Za-z][\w./-]*$/.test(value) && !/^(true|false|null|yes|no|on|off|y|n)$/i.test(value);
  return isPlain ? value : JSON.stringify(value);
}
