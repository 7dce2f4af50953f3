// One pipeline: what is wrong, what can be done, and a tab for each way of looking at it.

import { pause, resume, rollBack, savepoint, skip, swap } from "../actions.js";
import { isAdmin, pipelinePath, use } from "../api.js";
import { h } from "../dom.js";
import { capital, plugin, sentence } from "../format.js";
import { badge, button, notice, when } from "../parts.js";
import { checkpoints } from "./checkpoints.js";
import { deadLetters } from "./dead-letters.js";
import { log } from "./log.js";
import { overview } from "./overview.js";
import { partitions } from "./partitions.js";
import { records } from "./records.js";

/** @type {Map<string, (status: Status) => Child>} */
const TABS = new Map(Object.entries({ overview, partitions, checkpoints, records, "dead-letters": deadLetters, log }));

/** @param {Status} status */
function notices({ name, state, error, waiting, why_no_output, memory_warning, failed_upgrade, on_trial, operators }) {
  const culprit = error?.match(/--dead-letter (\S+)$/)?.[1];
  return [
    error &&
      state === "FAILED" &&
      notice(
        "bad",
        "It has failed, and waits for you",
        sentence(error),
        culprit && isAdmin() && button("Skip that record", () => skip(name, culprit)),
      ),
    error && state !== "FAILED" && notice("warn", "It tries again by itself", sentence(error)),
    waiting.map((why) => notice("warn", "It goes on by itself when this is back", capital(why))),
    memory_warning && notice("warn", "Memory is short", capital(memory_warning)),
    failed_upgrade && notice("warn", "The last upgrade was taken back", sentence(failed_upgrade)),
    why_no_output && notice("info", "No output", why_no_output),
    on_trial &&
      notice(
        "info",
        "This version is on trial",
        "If it fails before a checkpoint has its work, the previous one goes on.",
      ),
    operators.map(({ id, newer, unusable_file }) => [
      newer && notice("info", "The host has another version of a plugin", `A swap gives \`${id}\` ${plugin(newer)}.`),
      unusable_file && notice("warn", "A plugin's file cannot be used", `\`${id}\` keeps its binary: ${unusable_file}`),
    ]),
  ];
}

/** @param {Status} status */
function actions({ name, state, operators }) {
  const isHalted = ["PAUSED", "STOPPED", "FAILED"].includes(state);
  return [
    isHalted ? button("Resume", () => resume(name), "primary") : button("Pause", () => pause(name)),
    button("Savepoint", () => savepoint(name)),
    button("Swap", () => swap(name), operators.some((operator) => operator.newer) ? "primary" : "plain"),
    button("Roll back", () => rollBack(name)),
  ];
}

/** @param {string} name @param {string} tab */
export function pipeline(name, tab) {
  const link = (/** @type {string} */ own) =>
    h(
      "a",
      { href: `#/pipelines/${name}/${own}`, "aria-current": own === tab && "page" },
      capital(own.replace("-", " ")),
    );
  return when(/** @type {Loaded<Status>} */ (use(pipelinePath(name))), (status) => [
    h(
      "div.title",
      {},
      h("h1", {}, status.name),
      badge(status),
      h(
        "div.actions",
        {},
        isAdmin() && actions(status),
        h("a.button", { href: `#/pipelines/${name}/edit` }, isAdmin() ? "Edit" : "View file"),
      ),
    ),
    h("div", {}, notices(status)),
    h("nav.tabs", { "aria-label": "Views of the pipeline" }, [...TABS.keys()].map(link)),
    h("div", { id: `tab-${tab}` }, (TABS.get(tab) ?? overview)(status)),
  ]);
}
