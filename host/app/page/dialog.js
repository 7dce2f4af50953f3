// The one dialog, which shows what a change would do, asks, and then says what came of it.

import { refresh } from "./api.js";
import { find, h, patch } from "./dom.js";
import { capital, sentence } from "./format.js";
import { button, notice, prose } from "./parts.js";

const dialog = /** @type {HTMLDialogElement} */ (find("dialog"));
let opened = 0;

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} verb On the button that goes ahead.
 * @property {(again: () => void) => Child} [options] A change in them has the plan worked out again.
 * @property {() => Promise<string[]>} [plan] Empty if there is nothing to do. Without one it goes ahead at once.
 * @property {() => Promise<string>} act Gives the outcome in words.
 */

/** @param {string[]} plan */
export const planList = (plan) =>
  h(
    "ol.plan",
    {},
    plan.map((line) => h("li", {}, prose(capital(line)))),
  );

/** @param {Changed} changed */
export function outcome({ name, outcome, swapped, pause_ms }) {
  if (outcome.startsWith("swapped")) {
    return swapped.length > 0
      ? `Swapped \`${swapped.join("`, `")}\` with a pause of ${pause_ms?.toFixed(1)} ms.`
      : "Swapped, with no pause.";
  }
  const words = {
    created: "was created",
    restarted: "was restarted with the change",
    stored: "takes the change when it is resumed",
  };
  return `${name} ${Reflect.get(words, outcome) ?? "is unchanged"}.`;
}

/** @param {Question} question */
export function ask({ title, verb, options, plan, act }) {
  /** @param {Child} body @param {{ canAct?: boolean, isOver?: boolean }} [step] */
  const show = (body, { canAct, isOver } = {}) => {
    const close = button(canAct ? "Cancel" : "Close", () => dialog.close());
    patch(dialog, [
      h("h2", { id: "dialog-title" }, title),
      h("div", {}, !isOver && options?.(prepare)),
      h("div", { "aria-live": "polite" }, body),
      h("div.actions", {}, close, canAct && button(verb, proceed, "primary")),
    ]);
    if (!dialog.open) dialog.showModal();
    else if (!dialog.contains(document.activeElement)) find("dialog button").focus();
  };
  /** A step whose dialog has been closed, or that a later one has replaced, shows nothing. */
  const step = async (
    /** @type {string} */ doing,
    /** @type {boolean} */ isOver,
    /** @type {() => Promise<[Child, boolean]>} */ work,
  ) => {
    const own = ++opened;
    show(h("p.loading", {}, doing), { isOver });
    /** @type {[Child, boolean]} */
    const [body, canAct] = await work().catch((error) => [
      notice("bad", "It was refused", sentence(error.message)),
      false,
    ]);
    if (own === opened && dialog.open) show(body, { canAct, isOver });
  };
  const proceed = () =>
    step("Working…", true, async () => [notice("good", "Done", await act().finally(() => refresh(true))), false]);
  const prepare = () =>
    step("Working out the plan…", false, async () => {
      const lines = (await plan?.()) ?? [];
      return [lines.length > 0 ? planList(lines) : h("p", {}, "There is nothing to change."), lines.length > 0];
    });
  patch(dialog, []);
  return plan ? prepare() : proceed();
}
