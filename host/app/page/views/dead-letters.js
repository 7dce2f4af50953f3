import { replay } from "../actions.js";
import { isAdmin, pipelinePath, redraw, refresh, use } from "../api.js";
import { h } from "../dom.js";
import { exact, moment } from "../format.js";
import { button, empty, prose, record, section, table, when } from "../parts.js";

let chosen = "";

/** @param {DeadLetter[]} all */
const letters = (all) =>
  all.length === 0
    ? empty("All have been replayed.")
    : table("Dead letters", all, [
        ["From", (own) => [own.source ?? "A timer", h("p.hint", {}, moment(own.written))], "from"],
        ["Why", (own) => [own.operator && [h("code", {}, own.operator), ": "], prose(own.message)], "half"],
        ["Record", record, "half"],
      ]);

/** They are counted by reading their topic, so only when asked. @param {Status} status */
export function deadLetters({ name }) {
  const path = `${pipelinePath(name)}/dead-letters`;
  return when(/** @type {Loaded<DeadLetterCounts>} */ (use(path, false)), ({ topic, reasons }) => {
    const rows = Object.entries(reasons).map(([reason, counts]) => ({ reason, ...counts }));
    const shown = rows.find(({ reason }) => reason === chosen)?.reason ?? rows[0]?.reason;
    const choose = (/** @type {string} */ reason) => {
      chosen = reason;
      redraw();
    };
    const counts = table("Reasons", rows, [
      ["Reason", ({ reason }) => reason, "wide"],
      ["Waiting", ({ waiting }) => exact(waiting), "number"],
      ["Replayed", ({ replayed }) => exact(replayed), "number"],
      [
        "",
        ({ reason, waiting }) =>
          h(
            "div.actions",
            {},
            rows.length > 1 && button("Show", () => choose(reason)),
            waiting > 0 && isAdmin() && button("Replay", () => replay(name, reason, waiting)),
          ),
        "number",
      ],
    ]);
    return [
      h(
        "div.title",
        {},
        h("p.hint", {}, "They are in the topic ", h("code", {}, topic), "."),
        h(
          "div.actions",
          {},
          button("Count again", () => refresh(true)),
        ),
      ),
      section("By reason", "", rows.length > 0 ? counts : empty("This pipeline has no dead letters.")),
      shown &&
        section(
          `The oldest that are waiting: ${shown}`,
          "",
          when(use(`${path}/records?reason=${encodeURIComponent(shown)}`, false), letters),
        ),
    ];
  });
}
