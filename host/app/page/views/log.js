import { pipelinePath, redraw, use } from "../api.js";
import { h } from "../dom.js";
import { capital, moment } from "../format.js";
import { checkbox, empty, section, table, when } from "../parts.js";

const TONES = new Map([
  ["ERROR", "bad"],
  ["WARN", "warn"],
]);
let onlyPlugins = false;

/** @param {LogLine[]} all */
function lines(all) {
  const shown = all.filter((line) => line.operator || !onlyPlugins);
  if (shown.length === 0) return empty("Nothing has been logged.");
  return table("Log", shown, [
    ["Time (UTC)", (line) => moment(line.time), "tight"],
    ["Level", (line) => h(`span.badge.${TONES.get(line.level) ?? "idle"}`, {}, capital(line.level.toLowerCase()))],
    ["From", (line) => (line.operator ? h("code", {}, line.operator) : (line.user ?? "Weir")), "tight"],
    ["Message", (line) => h("div.record", {}, line.message), "wide"],
  ]);
}

/** @param {Status} status */
export function log({ name }) {
  const filter = checkbox("Only what plugins wrote", onlyPlugins, (checked) => {
    onlyPlugins = checked;
    redraw();
  });
  return section(
    "Log",
    "The latest lines of the host and the plugins, and who changed what.",
    filter,
    when(use(`${pipelinePath(name)}/log`), lines),
  );
}
