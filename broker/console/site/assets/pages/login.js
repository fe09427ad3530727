// The login form. It stands in for whichever page was asked for, and the address stays.

import { field, form, input, submitButton } from "../components/controls.js";
import { card, padded } from "../components/layout.js";
import { logo } from "../components/shell.js";
import { notice } from "../components/states.js";
import { logIn } from "../lib/api.js";
import { h } from "../lib/dom.js";

/** @param {{hasExpired: boolean, onLogin: () => unknown}} options */
export function loginPage({ hasExpired, onLogin }) {
  const user = input({ name: "username", autocomplete: "username", required: true });
  const password = input({ name: "password", type: "password", autocomplete: "current-password", required: true });
  const submit = () => logIn(user.value, password.value).then(onLogin);
  return h(
    "main",
    { class: "alone login" },
    card(
      {},
      padded(
        h("div", { class: "brand" }, logo(), h("h1", {}, "Log in to Tailrace")),
        h("p", { class: "muted" }, "Use the name and the password that a Kafka client would."),
        hasExpired && notice("info", "Your login has ended. Log in again to go on."),
        form(submit, [field("User", user), field("Password", password)], submitButton("Log in")),
      ),
    ),
  );
}
