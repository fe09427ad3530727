// Users, with their passwords and their access keys for RocketMQ.

import { button, copyButton, field, input, searchBox } from "../../components/controls.js";
import { ask, inform } from "../../components/dialog.js";
import { icon } from "../../components/icons.js";
import { badge, muted } from "../../components/layout.js";
import { managedBadge, showResourceDeletion, showResourceYaml } from "../../components/managed.js";
import { empty, notice } from "../../components/states.js";
import { pagedTable } from "../../components/table.js";
import { get, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { plural } from "../../lib/format.js";
import { redraw } from "../../lib/router.js";
import { session } from "../../lib/session.js";
import { currentQuery, withQuery } from "../../lib/urls.js";
import { accessFrame, changed, findUser, mayChangeAccess } from "./frame.js";

/** @param {AbortSignal} signal */
export function usersPage(signal) {
  const list = pagedTable(signal, {
    label: "Users",
    refreshes: false,
    load: (page, signal) => get("/users", { ...page, search: currentQuery().search }, signal),
    columns: [
      {
        label: "User",
        cell: (user) =>
          h(
            "div",
            { class: "row name" },
            h("span", {}, user.name),
            user.is_super_user && badge("super user", "warning"),
            managedBadge(user.managed_by),
          ),
      },
      { label: "Password", cell: ({ mechanisms }) => mechanisms.join(", ") || muted("None") },
      { label: "Access keys", cell: accessKeys },
      {
        label: "ACLs",
        cell: ({ name, acls }) => h("a", { href: withQuery("/access/acls", { user: name }) }, plural(acls, "ACL")),
      },
      mayChangeAccess() && { label: "Actions", kind: "actions", cell: actions },
    ],
    empty: () => empty(currentQuery().search ? "No user matches" : "No users"),
  });
  return [
    accessFrame("Users", mayChangeAccess() && button([icon("plus"), "New user"], addUser, { class: "primary" })),
    h("div", { class: "toolbar" }, searchBox(signal, "Find a user", "search", list.narrow)),
    list.element,
  ];
}

/** @param {Api.UserReport} user */
function accessKeys(user) {
  /** @param {string} key */
  const revoke = (key) =>
    mayChangeAccess() &&
    !user.managed_by &&
    button("Revoke", () => revokeKey(user, key), { class: "small quiet danger", "aria-label": `Revoke ${key}` });
  return user.access_keys.length
    ? user.access_keys.map((key) => h("div", { class: "row" }, h("code", {}, key), revoke(key)))
    : muted("None");
}

/** @param {Api.UserReport} user */
function actions(user) {
  const canLogIn = user.mechanisms.length > 0 || user.access_keys.length > 0;
  return [
    button("Set password", () => setPassword(user), { class: "small" }),
    button("Add key", () => addKey(user), { class: "small" }),
    canLogIn && button("Delete", () => deleteUser(user), { class: "small quiet danger" }),
  ];
}

function passwordInput() {
  return input({ type: "password", autocomplete: "new-password", required: true });
}

function addUser() {
  const [name, password] = [input({ required: true }), passwordInput()];
  ask({
    title: "New user",
    content: [field("Name", name), field("Password", password, "The user may do nothing until an ACL allows it.")],
    verb: "Create user",
    action: async () => {
      if ((await findUser(name.value))?.mechanisms.length)
        throw new Error(`The user ${name.value} has a password already.`);
      await send("put", "/users/{user}/password", { user: name.value }, { password: password.value });
    },
    done: () => changed(`Created ${name.value}.`),
  });
}

/** @param {Api.UserReport} user */
function setPassword({ name, managed_by }) {
  if (managed_by) return showResourceYaml(managed_by, { passwordFrom: { name: "YOUR-SECRET", key: "password" } });
  const password = passwordInput();
  ask({
    title: `Set the password of ${name}`,
    content: [
      field("New password", password),
      notice("warning", "Clients that use the old password can no longer log in."),
    ],
    verb: "Set password",
    action: () => send("put", "/users/{user}/password", { user: name }, { password: password.value }),
    done: () => changed("Set the password."),
  });
}

/** @param {Api.UserReport} user */
function addKey({ name, managed_by }) {
  if (managed_by) return showResourceYaml(managed_by, { rocketmq: {} });
  /**
   * @param {string} label
   * @param {string} text
   */
  const shown = (label, text) => [
    h("b", {}, label),
    h("div", { class: "code" }, h("pre", {}, text), copyButton(`the ${label.toLowerCase()}`, text)),
  ];
  ask({
    title: `Add an access key for ${name}?`,
    content: h("p", {}, "RocketMQ's clients log in with it, and may then do all that the user may."),
    verb: "Add key",
    action: () => send("post", "/users/{user}/access-keys", { user: name }),
    done: ({ access_key, secret_key }) => {
      inform(
        "The new access key",
        shown("Access key", access_key),
        shown("Secret key", secret_key),
        notice("warning", "Copy the secret now. Nothing shows it again."),
      );
      redraw();
    },
  });
}

/**
 * @param {Api.UserReport} user
 * @param {string} key
 */
function revokeKey({ name }, key) {
  ask({
    title: "Revoke this access key?",
    content: h("p", {}, "Clients that use ", h("code", {}, key), ` can no longer act as ${name}.`),
    verb: "Revoke",
    isDestructive: true,
    action: () => send("delete", "/users/{user}/access-keys/{key}", { user: name, key }),
    done: () => changed("Revoked the key."),
  });
}

/** @param {Api.UserReport} user */
function deleteUser({ name, acls, managed_by }) {
  if (managed_by) return showResourceDeletion(managed_by);
  ask({
    title: `Delete ${name}?`,
    content: [
      h(
        "p",
        {},
        "Its password and its access keys go, so its clients can no longer log in.",
        acls > 0 && " Its ACLs stay.",
      ),
      name === session.user && notice("danger", "This is you. You will be logged out."),
    ],
    nameToType: name,
    verb: "Delete user",
    isDestructive: true,
    action: () => send("delete", "/users/{user}", { user: name }),
    done: () => changed(`Deleted ${name}.`),
  });
}
