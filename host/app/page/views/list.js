// All pipelines, those in trouble first.

import { isAdmin, redraw, use } from "../api.js";
import { h } from "../dom.js";
import { age, capital, count, rate, sum } from "../format.js";
import { badge, empty, prose, table, when } from "../parts.js";

let wanted = "";

/** @param {Status} status */
const trouble = (status) =>
  status.error ??
  status.waiting[0] ??
  status.memory_warning ??
  (status.failed_upgrade && "The last upgrade was taken back.");
/** @param {Status} status */
const urgency = (status) => Number(status.state === "FAILED") + Number(Boolean(trouble(status)));

/** @param {Status} status */
function nameCell(status) {
  const words = trouble(status) ?? (status.state === "RUNNING" ? status.why_no_output : null);
  return [
    h("a", { href: `#/pipelines/${status.name}` }, status.name),
    words && h("p.hint.clipped", {}, prose(capital(words.split("\n")[0] ?? ""))),
  ];
}

/** @param {Status[]} all */
function rows(all) {
  if (all.length === 0) return empty("This host has no pipelines yet. Create one here, or with `weir apply FILE`.");
  const shown = all
    .filter(({ name }) => name.toLowerCase().includes(wanted))
    .toSorted((one, other) => urgency(other) - urgency(one));
  if (shown.length === 0) return empty("No pipeline has that in its name.");
  return table("Pipelines", shown, [
    ["Pipeline", nameCell, "wide"],
    ["State", badge],
    ["Lag", (status) => count(status.lag), "number"],
    ["In", (status) => rate(status.rate_read), "number"],
    ["Out", (status) => rate(status.rate_written), "number"],
    ["Dead letters", (status) => count(sum(Object.values(status.dead_letters))), "number"],
    ["Checkpoint", (status) => age(status.checkpoint_time), "number"],
  ]);
}

export function list() {
  /** @type {Loaded<Status[]>} */
  const all = use("/pipelines");
  const troubled = all.value?.filter(trouble).length ?? 0;
  const oninput = (/** @type {{ target: HTMLInputElement }} */ event) => {
    wanted = event.target.value.trim().toLowerCase();
    redraw();
  };
  return [
    h(
      "div.title",
      {},
      h("h1", {}, "Pipelines"),
      h(
        "span",
        { class: troubled > 0 && "badge warn" },
        troubled > 0 && `${troubled} of ${all.value?.length} ${troubled > 1 ? "need" : "needs"} attention`,
      ),
      h(
        "div.actions",
        {},
        h("input", {
          type: "search",
          placeholder: "Filter by name",
          "aria-label": "Filter by name",
          value: wanted,
          oninput,
        }),
        isAdmin() && h("a.button.primary", { href: "#/new" }, "New pipeline"),
      ),
    ),
    when(all, rows),
  ];
}
