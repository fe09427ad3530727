// What the pages about users, ACLs and quotas share.

import { pageHeader, tabs } from "../../components/layout.js";
import { notice } from "../../components/states.js";
import { toast } from "../../components/toast.js";
import { get } from "../../lib/api.js";
import { redraw } from "../../lib/router.js";
import { mayOnCluster, session } from "../../lib/session.js";

/**
 * @param {string} tab
 * @param {import("../../lib/dom.js").Child} [actions]
 */
export function accessFrame(tab, actions) {
  return [
    pageHeader("Access", { actions }),
    !session.has_logins && notice("info", "This cluster has no logins, so anyone who can reach it may do anything."),
    tabs(tab, [
      mayOnCluster("Describe") && ["Users", "/access/users"],
      mayOnCluster("Describe") && ["ACLs", "/access/acls"],
      mayOnCluster("DescribeConfigs") && ["Quotas", "/access/quotas"],
      ["Check access", "/access/check"],
    ]),
  ];
}

/** Without logins the broker keeps neither users nor ACLs. */
export function mayChangeAccess() {
  return session.has_logins && mayOnCluster("Alter");
}

/**
 * @param {string} name
 * @returns {Promise<Api.UserReport | undefined>}
 */
export async function findUser(name) {
  if (!mayOnCluster("Describe")) return undefined;
  const { items } = await get("/users", { search: name, limit: 1000 });
  return items.find((user) => user.name === name);
}

/** @param {string} message */
export function changed(message) {
  toast(message);
  return redraw();
}
