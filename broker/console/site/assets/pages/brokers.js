// The brokers, and one broker's settings.

import { configsTable } from "../components/configs.js";
import { badge, card, meter, pageHeader } from "../components/layout.js";
import { live } from "../components/live.js";
import { table } from "../components/table.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { NONE, byteRate, bytes, count, sentence } from "../lib/format.js";
import { mayOnCluster } from "../lib/session.js";
import { path } from "../lib/urls.js";

/** @param {AbortSignal} signal */
export function brokersPage(signal) {
  const region = live(signal, {
    load: (signal) => get("/brokers", {}, signal),
    render: ({ items }) => card({}, brokersTable(items)),
  });
  return [pageHeader("Brokers"), region.element];
}

/**
 * @param {AbortSignal} signal
 * @param {string} id
 */
export async function brokerPage(signal, id) {
  const { items } = await get("/brokers/{broker}/configs", { broker: id }, signal);
  return [pageHeader(`Broker ${id}`, { trail: [["Brokers", "/brokers"]] }), configsTable(signal, items, false)];
}

/** @param {Api.BrokerDetail[]} brokers */
export function brokersTable(brokers) {
  return table("Brokers", brokers, [
    { label: "Broker", cell: name },
    { label: "State", cell: state },
    { label: "Disk", cell: disk },
    { label: "Leaders", kind: "number", cell: (broker) => count(broker.leaders) },
    {
      label: "Replicas",
      kind: "number",
      cell: ({ replicas, out_of_sync }) => [
        count(replicas),
        out_of_sync > 0 && h("small", {}, `${count(out_of_sync)} out of sync`),
      ],
    },
    { label: "Written", kind: "number", cell: ({ rates }) => byteRate(rates?.written_bytes_per_second) },
    { label: "Read", kind: "number", cell: ({ rates }) => byteRate(rates?.read_bytes_per_second) },
  ]);
}

/** @param {Api.BrokerDetail} broker */
function name({ id, address, rack, version }) {
  const label = `Broker ${id}`;
  return [
    h(
      "div",
      { class: "name" },
      mayOnCluster("DescribeConfigs") ? h("a", { href: path`/brokers/${id}` }, label) : label,
    ),
    h("small", {}, [address, rack, version].filter(Boolean).join(" · ")),
  ];
}

/** @param {Api.BrokerDetail} broker */
function state({ state, leaving, controller, voter, problem }) {
  return [
    h(
      "div",
      { class: "row" },
      badge(state, state !== "live" ? "danger" : problem ? "warning" : "good"),
      leaving && badge(leaving, "warning"),
      controller ? badge("controller", "info") : voter && badge("voter"),
    ),
    problem && h("small", {}, sentence(problem)),
  ];
}

/** @param {Api.BrokerDetail} broker */
function disk({ id, disk_bytes: size, disk_free_bytes: free }) {
  if (size == null || free == null) return NONE;
  return [
    meter(`Disk used by broker ${id}`, size - free, size),
    h("small", {}, `${bytes(free)} free of ${bytes(size)}`),
  ];
}
