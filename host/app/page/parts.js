// What several views are made of.

import { h } from "./dom.js";
import { capital } from "./format.js";

/** A message of the host's, with what it has in backquotes as code. @param {string} text */
export const prose = (text) => text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {"bad" | "warn" | "info" | "good"} tone @param {string} title @param {string} text @param {Child[]} actions */
export const notice = (tone, title, text, ...actions) =>
  h(
    `div.notice.${tone}`,
    { role: tone === "bad" ? "alert" : "status" },
    h("div", {}, h("strong", {}, title), text && h("p", {}, prose(text))),
    h("div.actions", {}, actions),
  );

/** @param {string} label @param {() => unknown} onclick @param {string} [kind] */
export const button = (label, onclick, kind = "plain") => h(`button.${kind}`, { type: "button", onclick }, label);

/** @param {string} title @param {string} hint @param {Child[]} content */
export const section = (title, hint, ...content) =>
  h("section", {}, h("h2", {}, title), hint && h("p.hint", {}, prose(hint)), content);

/** @param {string} text */
export const empty = (text) => h("p.empty", {}, prose(text));

/** @param {string} label @param {boolean} checked @param {(checked: boolean) => unknown} set */
export function checkbox(label, checked, set) {
  const onchange = (/** @type {{ target: HTMLInputElement }} */ event) => set(event.target.checked);
  return h("label.check", {}, h("input", { type: "checkbox", checked, onchange }), h("span", {}, prose(label)));
}

/** @param {Pick<Status, "state" | "waiting">} status */
export function badge({ state, waiting }) {
  const shown = state === "RUNNING" && waiting.length > 0 ? "WAITING" : state;
  const tones = {
    RUNNING: "good",
    FAILED: "bad",
    RESTARTING: "warn",
    WAITING: "warn",
    STARTING: "info",
    PAUSED: "idle",
    STOPPED: "idle",
  };
  return h(`span.badge.${tones[shown]}`, {}, capital(shown.toLowerCase()));
}

/**
 * @template T
 * @param {string} label
 * @param {T[]} rows
 * @param {[head: string, cell: (row: T) => Child, classes?: string][]} columns
 */
export function table(label, rows, columns) {
  const head = columns.map(([text, , classes]) => h("th", { scope: "col", class: classes }, text));
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map(([text, cell, classes]) => h("td", { class: classes, "data-head": text }, cell(row))),
    ),
  );
  return h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/**
 * @template T
 * @param {Loaded<T>} loaded
 * @param {(value: T) => Child} show
 * @returns {Child}
 */
export function when({ value, error }, show) {
  if (value !== undefined) return show(value);
  return error ? notice("bad", "This cannot be shown", capital(error.message)) : h("p.empty.loading", {}, "Loading…");
}

/** @param {Contents} contents */
export const record = ({ key, value }) =>
  h("div.record", {}, key !== null && h("span.key", {}, `key ${key}`), value ?? h("em", {}, "no value"));
