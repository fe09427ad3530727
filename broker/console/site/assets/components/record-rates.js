// The chart of records written and read, for the cluster or for a group.

import { rate } from "../lib/format.js";
import { chart } from "./chart.js";
import { card } from "./layout.js";

/** @param {{time_ms: number, written_per_second?: number | null, read_per_second?: number | null}[]} points */
export function recordRates(points) {
  return card(
    { title: "Records a second" },
    chart({
      label: "Records a second",
      points,
      format: rate,
      series: [
        { label: "Written", tone: "first", value: (point) => point.written_per_second },
        { label: "Read", tone: "second", value: (point) => point.read_per_second },
      ],
    }),
  );
}
