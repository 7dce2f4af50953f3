// A small chart of the last hour, or as much of it as there is.

import { redraw } from "./api.js";
import { h } from "./dom.js";
import { clock } from "./format.js";

const SHORTEST_SPAN = 60_000;
/** Where the pointer is in any chart, from 0 to 1, so that all show the same moment. @type {number | undefined} */
let pointer;

/**
 * @param {string} title
 * @param {Point[]} points
 * @param {[field: string, label: string][]} series
 * @param {(number: number) => string} format
 */
export function chart(title, points, series, format) {
  const end = points.at(-1)?.time ?? Date.now();
  const start = Math.min(points[0]?.time ?? end, end - SHORTEST_SPAN);
  const values = series.flatMap(([field]) => points.flatMap((point) => point[field] ?? []));
  const top = Math.max(0, ...values);
  const x = (/** @type {Point} */ point) => ((point.time - start) / (end - start)) * 100;
  const shown = points.find((point) => x(point) >= (pointer ?? 1) * 100);

  const lines = series.map(([field], index) => {
    const steps = points.map((point, at) => {
      const value = point[field] ?? null;
      const isJoined = (points[at - 1]?.[field] ?? null) !== null;
      return value === null
        ? ""
        : `${isJoined ? "L" : "M"}${x(point).toFixed(2)} ${(100 - (Math.max(0, value) / (top || 1)) * 100).toFixed(1)}h0`;
    });
    return h(`path.series-${index}`, { d: steps.join("") });
  });
  const readings = series.map(([field, label], index) => {
    const value = shown?.[field] ?? null;
    return h(
      "span",
      {},
      label && h(`span.swatch.series-${index}`, {}, label),
      h("b", {}, value === null ? "–" : format(value)),
    );
  });
  const onpointermove = (/** @type {PointerEvent & { currentTarget: Element }} */ event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    pointer = Math.min(1, (event.clientX - left) / width);
    redraw();
  };
  const onpointerleave = () => {
    pointer = undefined;
    redraw();
  };
  const isPointed = pointer !== undefined && shown;
  return h(
    "figure.chart",
    {},
    h("figcaption", {}, h("h3", {}, title), h("div.readings", {}, readings)),
    h("div.axis", {}, h("span", {}, top > 0 ? format(top) : " ")),
    h(
      "svg",
      {
        viewBox: "0 0 100 100",
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": `${title}, at most ${format(top)}`,
        onpointermove,
        onpointerleave,
      },
      [0, 50, 100].map((y) => h("line", { x1: 0, x2: 100, y1: y, y2: y })),
      lines,
      isPointed && h("line.cursor", { x1: x(shown), x2: x(shown), y1: 0, y2: 100 }),
    ),
    h(
      "div.axis",
      {},
      h("span", {}, clock(start)),
      isPointed && h("b", {}, clock(shown.time)),
      h("span", {}, clock(end)),
    ),
  );
}
