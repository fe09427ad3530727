// What a Kubernetes resource manages: the mark, and the YAML to change instead.

import { h } from "../lib/dom.js";
import { toYaml } from "../lib/yaml.js";
import { copyButton } from "./controls.js";
import { inform } from "./dialog.js";
import { icon } from "./icons.js";

/** @param {Api.ManagedBy | null | undefined} owner */
export function managedBadge(owner) {
  return (
    owner &&
    h("span", { class: "badge plain", title: `Managed by ${resourceName(owner)}` }, icon("managed"), "Kubernetes")
  );
}

/** @param {Api.ManagedBy} owner */
function resourceName({ kind, namespace, name }) {
  return `the ${kind} ${namespace ? `${namespace}/` : ""}${name}`;
}

/**
 * @param {Api.ManagedBy} owner
 * @param {object} spec The fields to set.
 */
export function resourceYaml(owner, spec) {
  const { kind, name, namespace } = owner;
  const yaml = toYaml({
    apiVersion: "tailrace.dev/v1alpha1",
    kind,
    metadata: { name, namespace: namespace ?? undefined },
    spec,
  });
  return h(
    "div",
    { class: "stack" },
    h(
      "p",
      {},
      `This is managed by ${resourceName(owner)}, which would undo a change made here. Set this in it, and keep its other fields:`,
    ),
    h(
      "div",
      { class: "code" },
      h("pre", { tabindex: 0, role: "group", "aria-label": "YAML" }, yaml),
      copyButton("the YAML", yaml),
    ),
  );
}

/**
 * @param {Api.ManagedBy} owner
 * @param {object} spec
 */
export function showResourceYaml(owner, spec) {
  inform("Change it in Kubernetes", resourceYaml(owner, spec));
}

/**
 * @param {Api.ManagedBy} owner
 * @param {object} [spec] What must be set first.
 */
export function showResourceDeletion(owner, spec) {
  const { kind, name, namespace } = owner;
  const command = `kubectl delete ${kind.toLowerCase()}s.tailrace.dev ${name}${namespace ? ` --namespace ${namespace}` : ""}`;
  inform(
    "Delete it in Kubernetes",
    spec
      ? [resourceYaml(owner, spec), h("p", {}, "Then delete the resource:")]
      : h("p", {}, `This is managed by ${resourceName(owner)}. Delete that:`),
    h("div", { class: "code" }, h("pre", {}, command), copyButton("the command", command)),
  );
}
