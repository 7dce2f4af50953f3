// A live sample of records, before and after each stage.

import { pipelinePath, redraw, use } from "../api.js";
import { h } from "../dom.js";
import { button, empty, prose, record, section, table, when } from "../parts.js";

/** What is shown while the reader holds it still. @type {{ name: string, sample: Sampled[] } | undefined} */
let held;

/** @param {Sampled} own */
function after({ before, after, dead_letter }) {
  if (dead_letter) return [h("span.badge.bad", {}, "Dead letter"), h("p.hint", {}, prose(dead_letter))];
  if (!after) return h("span.badge.idle", {}, "Removed, or taken into a result");
  return before?.key === after.key && before.value === after.value
    ? h("span.badge.idle", {}, "Unchanged")
    : record(after);
}

/** @param {string | null} id @param {Sampled[]} sample */
function stage(id, sample) {
  const own = sample.filter(({ operator }) => operator === id);
  const rows = table(id ?? "Source", own, [
    ["From", ({ source }) => source ?? "A timer", "from"],
    ["Before", ({ before }) => (before ? record(before) : h("span.badge.info", {}, "New")), "half"],
    ["After", after, "half"],
  ]);
  return section(id ?? "Source", "", own.length > 0 ? rows : empty("Waiting for a record."));
}

/** @param {Status} status */
export function records({ name, operators }) {
  return when(/** @type {Loaded<Sampled[]>} */ (use(`${pipelinePath(name)}/sample`)), (latest) => {
    const still = held?.name === name ? held.sample : undefined;
    const toggle = () => {
      held = still ? undefined : { name, sample: latest };
      redraw();
    };
    return [
      h(
        "div.title",
        {},
        h("p.hint", {}, "A few records as they pass, committed or not. They are copied only while someone looks."),
        h("div.actions", {}, button(still ? "Follow" : "Hold still", toggle)),
      ),
      [null, ...operators.map(({ id }) => id)].map((id) => stage(id, still ?? latest)),
    ];
  });
}
