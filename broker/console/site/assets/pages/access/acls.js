// Lists, adds and removes ACLs.

import { button, field, fields, input, searchBox, select } from "../../components/controls.js";
import { ask } from "../../components/dialog.js";
import { icon } from "../../components/icons.js";
import { card } from "../../components/layout.js";
import { managedBadge, showResourceYaml } from "../../components/managed.js";
import { empty } from "../../components/states.js";
import { pagedTable, table } from "../../components/table.js";
import { get, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { plural } from "../../lib/format.js";
import { session } from "../../lib/session.js";
import { currentQuery, oneOf } from "../../lib/urls.js";
import { accessFrame, changed, findUser, mayChangeAccess } from "./frame.js";
import { CLUSTER_NAME, KINDS, OPERATIONS, USER_PREFIX, accessEntry, ruleColumns, userOf } from "./rules.js";

/** @param {AbortSignal} signal */
export function aclsPage(signal) {
  if (!session.has_logins)
    return [accessFrame("ACLs"), card({}, empty("No ACLs", "They apply only once the cluster has logins."))];
  const list = pagedTable(signal, {
    label: "ACLs",
    refreshes: false,
    load: (page, signal) => {
      const { user, kind, name } = currentQuery();
      return get("/acls", { ...page, principal: user && USER_PREFIX + user, kind: oneOf(kind, KINDS), name }, signal);
    },
    columns: [
      ...ruleColumns,
      {
        label: "Actions",
        kind: "actions",
        cell: (acl) => [
          managedBadge(acl.managed_by),
          mayChangeAccess() && button("Remove", () => removeAcl(acl), { class: "small quiet danger" }),
        ],
      },
    ],
    empty: () => empty(location.search ? "No ACL matches" : "No ACLs"),
  });
  const kind = select([["", "Every kind"], ...KINDS], currentQuery().kind, { "aria-label": "Kind of resource" });
  kind.addEventListener("change", () => list.narrow({ kind: kind.value }));
  return [
    accessFrame("ACLs", mayChangeAccess() && button([icon("plus"), "New ACL"], addAcls, { class: "primary" })),
    h(
      "div",
      { class: "toolbar" },
      searchBox(signal, "A user's whole name", "user", list.narrow),
      searchBox(signal, "A topic or a group", "name", list.narrow),
      kind,
    ),
    list.element,
  ];
}

function addAcls() {
  const user = input({ required: true, value: currentQuery().user });
  const permission = select(["Allow", "Deny"]);
  const kind = select(KINDS);
  const pattern = select([
    ["Literal", "Is"],
    ["Prefixed", "Begins with"],
  ]);
  const name = input({ required: true });
  const host = input({ required: true, value: "*" });
  const operations = h("div", { class: "row" });
  const chosenKind = () => oneOf(kind.value, KINDS) ?? "Topic";
  const offered = () => /** @type {Api.Operation[]} */ ([...OPERATIONS[chosenKind()], "All"]);

  function onKind() {
    name.disabled = pattern.disabled = chosenKind() === "Cluster";
    fill(
      operations,
      offered().map((value) => h("label", { class: "check" }, h("input", { type: "checkbox", value }), value)),
    );
  }

  /** @returns {Api.Acl[]} */
  function read() {
    const checked = [...operations.querySelectorAll("input")].filter((box) => box.checked).map((box) => box.value);
    if (checked.length === 0) throw new Error("Choose at least one operation.");
    return offered()
      .filter((operation) => checked.includes(operation))
      .map((operation) => ({
        principal: USER_PREFIX + user.value,
        permission: permission.value === "Deny" ? "Deny" : "Allow",
        kind: chosenKind(),
        pattern: pattern.value === "Prefixed" && !pattern.disabled ? "Prefixed" : "Literal",
        name: name.disabled ? CLUSTER_NAME : name.value,
        host: host.value,
        operation,
      }));
  }

  async function add() {
    const acls = read();
    const report = await findUser(user.value);
    const owner = report?.has_managed_acls && report.managed_by;
    if (owner) {
      if (permission.value === "Deny" || host.value !== "*")
        throw new Error("A User resource sets this user's ACLs. It can only allow, and only for every host.");
      const spec = accessSpec([...(await aclsOf(user.value)), ...acls]);
      return () => showResourceYaml(owner, spec);
    }
    await send("post", "/acls", {}, { acls });
    return () => changed(`Added ${plural(acls.length, "ACL")}.`);
  }

  kind.addEventListener("change", onKind);
  onKind();
  ask({
    title: "New ACL",
    content: [
      fields(
        field("User", user, "* stands for everyone."),
        field("Permission", permission),
        field("Host", host, "An IP address, or *."),
      ),
      fields(field("Kind", kind), field("Whose name", pattern), field("Name", name)),
      h("fieldset", {}, h("legend", {}, "Operations"), operations),
    ],
    verb: "Add",
    action: add,
    done: (report) => report(),
  });
}

/** @param {Api.ListedAcl} listed */
function removeAcl({ managed_by, ...acl }) {
  const content = [
    table("ACL", [acl], ruleColumns),
    h("p", {}, "It stops applying at once, also to clients that are connected."),
  ];
  if (managed_by) {
    /** @param {Api.Acl} other */
    const stays = (other) =>
      other.kind !== acl.kind ||
      other.pattern !== acl.pattern ||
      other.name !== acl.name ||
      other.operation !== acl.operation;
    const action = async () => accessSpec((await aclsOf(userOf(acl))).filter(stays));
    return ask({
      title: "Remove this ACL?",
      content,
      verb: "Show the YAML",
      action,
      done: (spec) => showResourceYaml(managed_by, spec),
    });
  }
  ask({
    title: "Remove this ACL?",
    content,
    verb: "Remove",
    isDestructive: true,
    action: () => send("post", "/acls/delete", {}, { acls: [acl] }),
    done: () => changed("Removed the ACL."),
  });
}

/**
 * All of them, since a resource's `access` replaces what it does not list.
 * @param {string} user
 * @param {string} [cursor]
 * @returns {Promise<Api.Acl[]>}
 */
async function aclsOf(user, cursor) {
  const { items, next } = await get("/acls", { principal: USER_PREFIX + user, limit: 1000, cursor });
  return next ? [...items, ...(await aclsOf(user, next))] : items;
}

/** @param {Api.Acl[]} acls */
function accessSpec(acls) {
  /** @type {Map<string, {resource: Api.Acl, allow: Set<Api.Operation>}>} */
  const byResource = new Map();
  for (const acl of acls.filter(({ permission }) => permission === "Allow")) {
    const key = `${acl.kind} ${acl.pattern} ${acl.name}`;
    byResource.set(key, { resource: acl, allow: (byResource.get(key)?.allow ?? new Set()).add(acl.operation) });
  }
  return { access: [...byResource.values()].map(({ resource, allow }) => accessEntry(resource, [...allow])) };
}
