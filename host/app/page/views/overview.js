// The stages with their rates, and the charts.

import { pipelinePath, use } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { bytes, count, exact, moment, rate, seconds } from "../format.js";
import { badge, empty, section, table, when } from "../parts.js";

/** @param {string} label @param {string} value @param {string} [tone] */
const fact = (label, value, tone) => h("div", { class: tone }, h("dt", {}, label), h("dd", {}, value));

/** @param {Stage} stage @param {number} index @param {Status} status */
function card(stage, index, { operators }) {
  const operator = operators.find(({ id }) => id === stage.operator);
  return h(
    stage.is_busiest ? "li.card.busiest" : "li.card",
    {},
    h(
      "h3",
      {},
      stage.operator ?? (index === 0 ? "Source" : "Sinks"),
      stage.is_busiest && h("span.badge.info", {}, "Busiest"),
    ),
    h("p.hint.clipped", { title: stage.detail }, stage.detail),
    h(
      "dl",
      {},
      fact("In", rate(stage.rate_in)),
      fact("Out", rate(stage.rate_out)),
      operator && fact("Removed", rate(stage.rate_removed)),
      fact("Dead letters", rate(stage.rate_dead), stage.rate_dead > 0 ? "bad" : undefined),
      operator?.state_bytes ? fact("State", bytes(operator.state_bytes)) : null,
      Object.entries(operator?.counters ?? {}).map(([name, total]) => fact(name, count(total))),
    ),
    h(
      "label.busy",
      { title: "The share of one core that it takes, or spends waiting" },
      `${Math.round(stage.busy * 100)}% busy`,
      h("progress", { value: String(Math.min(1, stage.busy)) }),
    ),
  );
}

/** @param {Point[]} points */
const charts = (points) =>
  h(
    "div.charts",
    {},
    chart(
      "Records a second",
      points,
      [
        ["read", "in"],
        ["written", "out"],
        ["dead", "dead"],
      ],
      count,
    ),
    chart("Lag at its peaks, in records", points, [["lag", ""]], count),
    chart("Watermark delay", points, [["watermark_delay_seconds", ""]], seconds),
    chart("State size", points, [["state_bytes", ""]], bytes),
    chart("Checkpoint time", points, [["checkpoint_seconds", ""]], seconds),
  );

/** @param {Task[]} all */
const tasks = (all) =>
  table("Tasks", all, [
    ["Task", (own) => String(own.id)],
    ["Host", (own) => own.host ?? "This one", "wide"],
    ["State", (own) => badge({ state: own.state, waiting: [] })],
    ["Lag", (own) => (own.lag === null ? "–" : exact(own.lag)), "number"],
    ["Stored", (own) => (own.state_bytes === null ? "–" : bytes(own.state_bytes)), "number"],
  ]);

/** @param {Status} status */
export function overview(status) {
  const { activity, name } = status;
  const holder = activity?.held_back_by ? `, held back by \`${activity.held_back_by}\`` : "";
  const watermark = activity?.watermark ? `The watermark is at ${moment(activity.watermark)} UTC${holder}.` : "";
  const graph = activity
    ? h(
        "ol.graph",
        {},
        activity.stages.map((stage, index) => card(stage, index, status)),
      )
    : empty("It is not running, so it has no rates.");
  return [
    section("Stages", watermark, graph),
    status.tasks.some((own) => own.host || own.id > 0) && section("Tasks", "", tasks(status.tasks)),
    section("History", "Up to the last hour, in UTC.", when(use(`${pipelinePath(name)}/history`), charts)),
  ];
}
