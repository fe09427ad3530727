// The words of ACLs: kinds of resources, their operations, and how a rule is shown.

import { badge, muted } from "../../components/layout.js";
import { h } from "../../lib/dom.js";

export const CLUSTER_NAME = "kafka-cluster";
export const USER_PREFIX = "User:";

export const KINDS = /** @type {const} */ (["Topic", "Group", "Cluster", "TransactionalId"]);

/** @type {Record<typeof KINDS[number], Api.Operation[]>} */
export const OPERATIONS = {
  Topic: ["Read", "Write", "Create", "Delete", "Alter", "Describe", "DescribeConfigs", "AlterConfigs"],
  Group: ["Read", "Delete", "Describe", "DescribeConfigs", "AlterConfigs"],
  Cluster: ["Create", "Alter", "Describe", "ClusterAction", "DescribeConfigs", "AlterConfigs", "IdempotentWrite"],
  TransactionalId: ["Write", "Describe"],
};

/** @param {Api.Acl} acl */
export function userOf({ principal }) {
  return principal.startsWith(USER_PREFIX) ? principal.slice(USER_PREFIX.length) : principal;
}

/** @param {Api.Acl} acl */
function resource({ kind, pattern, name }) {
  if (kind === "Cluster") return "The cluster";
  if (pattern === "Literal" && name === "*") return `Every ${kind}`;
  return [muted(pattern === "Prefixed" ? `${kind}s that begin with ` : `${kind} `), h("code", {}, name)];
}

/** @type {import("../../components/table.js").Column<Api.Acl>[]} */
export const ruleColumns = [
  { label: "User", cell: (acl) => h("span", { class: "name" }, userOf(acl) === "*" ? "Everyone" : userOf(acl)) },
  { label: "Permission", cell: ({ permission }) => badge(permission, permission === "Allow" ? "good" : "danger") },
  { label: "Operation", cell: (acl) => acl.operation },
  { label: "Resource", cell: resource },
  { label: "Host", cell: ({ host }) => (host === "*" ? muted("Any") : host) },
];

/**
 * One entry of a User resource's `spec.access`.
 * @param {Pick<Api.Acl, "kind" | "pattern" | "name">} resource
 * @param {Api.Operation[]} allow
 */
export function accessEntry({ kind, pattern, name }, allow) {
  if (kind === "Cluster") return { cluster: true, allow };
  return { [kind.charAt(0).toLowerCase() + kind.slice(1) + (pattern === "Prefixed" ? "Prefix" : "")]: name, allow };
}
