// Answers "may this user do that, and by which rule?".

import { field, fields, form, input, select, submitButton } from "../../components/controls.js";
import { card, padded } from "../../components/layout.js";
import { live } from "../../components/live.js";
import { notice, prose } from "../../components/states.js";
import { table } from "../../components/table.js";
import { get } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { navigate } from "../../lib/router.js";
import { mayOnCluster, session } from "../../lib/session.js";
import { currentQuery, oneOf, withQuery } from "../../lib/urls.js";
import { accessFrame } from "./frame.js";
import { CLUSTER_NAME, KINDS, OPERATIONS, ruleColumns } from "./rules.js";

/** @param {AbortSignal} signal */
export function checkPage(signal) {
  const { user, host, name, ...query } = currentQuery();
  const kind = oneOf(query.kind, KINDS);
  const operation = kind && oneOf(query.operation, OPERATIONS[kind]);
  const answer =
    user &&
    kind &&
    operation &&
    name &&
    live(signal, {
      refreshes: false,
      load: (signal) => get("/access", { user, host, kind, operation, name }, signal),
      render: (check) =>
        verdict(
          check,
          `${user} may${check.allowed ? "" : " not"} ${operation} ${kind === "Cluster" ? "the cluster" : `${kind} ${name}`}. `,
        ),
    }).element;
  return [accessFrame("Check access"), card({}, padded(question())), answer];
}

function question() {
  const query = currentQuery();
  const user = input({ required: true, value: query.user ?? session.user, readonly: !mayOnCluster("Describe") });
  const kind = select(KINDS, query.kind);
  const operation = select([]);
  const name = input({ required: true, value: query.kind === "Cluster" ? "" : query.name });
  const host = input({ value: query.host, placeholder: "Optional" });

  function onKind() {
    const chosen = operation.value || query.operation;
    name.disabled = kind.value === "Cluster";
    fill(
      operation,
      OPERATIONS[oneOf(kind.value, KINDS) ?? "Topic"].map((it) => h("option", { selected: it === chosen }, it)),
    );
  }

  kind.addEventListener("change", onKind);
  onKind();
  const check = () =>
    navigate(
      withQuery("/access/check", {
        user: user.value,
        operation: operation.value,
        kind: kind.value,
        name: name.disabled ? CLUSTER_NAME : name.value,
        host: host.value,
      }),
    );
  return form(
    check,
    fields(
      field("User", user),
      field("Kind", kind),
      field("Name", name),
      field("Operation", operation),
      field("From the host", host),
    ),
    submitButton("Check"),
  );
}

/**
 * @param {Api.AccessCheck} check
 * @param {string} summary
 */
function verdict({ allowed, reason, rules, other_hosts }, summary) {
  return [
    h("div", { role: "status" }, notice(allowed ? "good" : "danger", h("b", {}, summary), prose(reason))),
    rules.length > 0 && card({ title: "The rules that decide" }, table("The rules that decide", rules, ruleColumns)),
    other_hosts.length > 0 &&
      card({ title: "Rules for other hosts" }, table("Rules for other hosts", other_hosts, ruleColumns)),
  ];
}
