// Tables, and lists that the broker sorts and pages. At a phone's width each row becomes a card.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { currentQuery, updateQuery } from "../lib/urls.js";
import { button } from "./controls.js";
import { card } from "./layout.js";
import { live } from "./live.js";
import { incomplete } from "./states.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/**
 * @template Row
 * @typedef {object} Column
 * @property {string} label
 * @property {(row: Row) => Child} cell
 * @property {"number" | "actions" | "wide"} [kind]
 * @property {string} [sort] The API's name for this order.
 */
/** @typedef {{by: string, isDescending: boolean, change: (by: string, isDescending: boolean) => void}} Order */

/** @typedef {{limit: number, cursor?: string}} Paging */

const PAGE_ROWS = 50;

/**
 * @template Row
 * @param {string} label
 * @param {readonly Row[]} rows
 * @param {(Column<Row> | false)[]} columns
 * @param {Order} [order]
 */
export function table(label, rows, columns, order) {
  const shown = columns.filter((column) => column !== false);
  /** @param {Row} row */
  const cells = (row) =>
    shown.map((column) => h("td", { class: column.kind, "data-label": column.label }, column.cell(row)));
  return h(
    "div",
    { class: "table" },
    h(
      "table",
      { "aria-label": label },
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          shown.map((column) => heading(column, order)),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((row) => h("tr", {}, cells(row))),
      ),
    ),
  );
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {Order} [order]
 */
function heading({ label, kind, sort }, order) {
  const attributes = { scope: "col", class: kind };
  if (!sort || !order) return h("th", attributes, h("span", { class: kind === "actions" && "unseen" }, label));
  const isCurrent = order.by === sort;
  const onclick = () => order.change(sort, isCurrent ? !order.isDescending : kind === "number");
  return h(
    "th",
    { ...attributes, "aria-sort": isCurrent && (order.isDescending ? "descending" : "ascending") },
    h("button", { type: "button", onclick }, label),
  );
}

/**
 * @template Row, Extra
 * @typedef {{
 *   label: string,
 *   load: (page: Paging, signal: AbortSignal) => Promise<Api.List<Row> & Extra>,
 *   above?: (list: Extra) => Child,
 *   columns: (Column<NoInfer<Row>> | false)[],
 *   empty: () => Child,
 *   refreshes?: boolean,
 * }} Listing
 */

/**
 * A table of one page of a list. Its order and its page are kept in the address.
 * @template Row, Extra
 * @param {AbortSignal} signal
 * @param {Listing<Row, Extra>} listing
 */
export function pagedTable(signal, { label, load, columns, above, empty, refreshes }) {
  /**
   * The cursors of the pages before this one.
   * @type {(string | undefined)[]}
   */
  let earlier = [];

  /**
   * @param {string | null | undefined} cursor
   * @returns {Promise<void>}
   */
  function turnTo(cursor) {
    updateQuery({ cursor });
    return region.reload();
  }

  /** @param {import("../lib/urls.js").QueryValues} changes */
  function narrow(changes) {
    earlier = [];
    updateQuery(changes);
    return turnTo(null);
  }

  /** @param {Api.List<Row>} list */
  function pager({ items, next, total }) {
    const { cursor } = currentQuery();
    if (!cursor && !next) return null;
    const forward = () => {
      earlier.push(cursor);
      turnTo(next);
    };
    return h(
      "footer",
      {},
      h("span", { class: "muted" }, `${count(items.length)} of ${count(total)}`),
      h(
        "div",
        { class: "row" },
        button(cursor && !earlier.length ? "First" : "Previous", () => turnTo(earlier.pop()), { disabled: !cursor }),
        button("Next", forward, { disabled: !next }),
      ),
    );
  }

  /** @returns {Order} */
  function order() {
    const { sort = "name", descending } = currentQuery();
    return {
      by: sort,
      isDescending: descending === "true",
      change: (by, isDescending) => narrow({ sort: by, descending: isDescending }),
    };
  }

  const region = live(signal, {
    refreshes,
    load: (signal) => load({ limit: PAGE_ROWS, cursor: currentQuery().cursor }, signal),
    render: (list) => [
      incomplete(list),
      above?.(list),
      card({}, list.items.length ? table(label, list.items, columns, order()) : empty(), pager(list)),
    ],
  });
  return { ...region, narrow };
}
