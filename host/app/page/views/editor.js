// Creates or edits a pipeline's file. Nothing is applied until its plan has been shown.

import { call, isAdmin, pipelinePath, Refusal, redraw, use } from "../api.js";
import { ask, outcome } from "../dialog.js";
import { find, h } from "../dom.js";
import { sentence } from "../format.js";
import { button, checkbox, notice, prose, when } from "../parts.js";

const EXAMPLE = `name: unique-orders
source:
  topics: [orders]
operators:
  - id: unique
    plugin: dedup
    key: order_id
    config: {ttl: 1h}
sinks:
  - kafka: {topic: unique-orders}
`;

/** @type {{ text: string, dropped: Set<string>, upgrade: boolean, mistake?: { line?: number, message: string } } | undefined} */
let draft;
let isChecking = false;

export function closeEditor() {
  draft = undefined;
}

addEventListener(
  "beforeunload",
  (event) => draft && draft.text !== find("textarea")?.textContent && event.preventDefault(),
);

/** @param {NonNullable<typeof draft>} own @param {string} [name] */
async function review(own, name) {
  const request = { file: own.text, upgrade: own.upgrade, drop_state: [...own.dropped] };
  const send = (/** @type {boolean} */ dry_run) =>
    /** @type {Promise<Changed>} */ (
      call(name ? "PUT" : "POST", name ? pipelinePath(name) : "/pipelines", { ...request, dry_run })
    );
  [isChecking, own.mistake] = [true, undefined];
  redraw();
  try {
    const { plan } = await send(true);
    const act = async () => {
      const changed = await send(false);
      location.hash = `#/pipelines/${changed.name}`;
      return outcome(changed);
    };
    ask({
      title: name ? `Change ${name}` : "Create the pipeline",
      verb: "Apply",
      plan: async () => (plan.length > 0 ? plan : ["store the file; no operator or setting changes"]),
      act,
    });
  } catch (error) {
    const line = error instanceof Refusal ? error.reply.line : undefined;
    own.mistake = { line, message: sentence(/** @type {Error} */ (error).message) };
  }
  isChecking = false;
  redraw();
  if (own.mistake?.line) {
    const [area, offset] = [
      /** @type {HTMLTextAreaElement} */ (find("textarea")),
      own.text.split("\n", own.mistake.line).join("\n").length,
    ];
    area.focus({ preventScroll: true });
    area.setSelectionRange(offset, offset);
    find("#mistake").scrollIntoView({ block: "nearest" });
  }
}

/** The lines behind the text area give it their size, their numbers and the mark of a mistake. @param {string} original @param {string} [name] */
function form(original, name) {
  draft ??= { text: original.replaceAll("\r\n", "\n"), dropped: new Set(), upgrade: false };
  const own = draft;
  const oninput = (/** @type {{ target: HTMLTextAreaElement }} */ event) => {
    [own.text, own.mistake] = [event.target.value, undefined];
    redraw();
  };
  const lines = own.text.split("\n");
  const wrong = Math.min(own.mistake?.line ?? 0, lines.length) - 1;
  const line = (/** @type {string} */ text, /** @type {number} */ index) =>
    h(
      index === wrong ? "div.wrong" : "div",
      {},
      h("span", { "aria-hidden": "true" }, text || " "),
      index === wrong && h("p", { id: "mistake", role: "alert" }, prose(own.mistake?.message ?? "")),
    );
  const area = h(
    "textarea",
    {
      "aria-label": "Pipeline file",
      spellcheck: "false",
      wrap: "off",
      readonly: !isAdmin(),
      "aria-describedby": wrong >= 0 && "mistake",
      oninput,
    },
    original,
  );
  /** @type {Loaded<Status>} */
  const status = name ? use(pipelinePath(name)) : {};
  const stateful = status.value?.operators.filter((operator) => operator.state_bytes) ?? [];
  const options = [
    name &&
      checkbox("Also take the host's latest plugins", own.upgrade, (checked) =>
        Object.assign(own, { upgrade: checked }),
      ),
    stateful.map(({ id }) =>
      checkbox(`Drop the state of \`${id}\` if it cannot be kept`, own.dropped.has(id), (checked) =>
        checked ? own.dropped.add(id) : own.dropped.delete(id),
      ),
    ),
  ];
  return [
    h("div.editor", {}, h("div.sheet", {}, h("div.lines", {}, lines.map(line)), area)),
    h("div", {}, own.mistake && wrong < 0 && notice("bad", "It was refused", own.mistake.message)),
    isAdmin() &&
      h(
        "div.title",
        {},
        h("div", {}, options),
        h(
          "div.actions",
          {},
          button(isChecking ? "Checking…" : "Review the plan", () => isChecking || review(own, name), "primary"),
        ),
      ),
  ];
}

/** @param {string} [name] None for a new pipeline. */
export const editor = (name) => [
  h(
    "div.title",
    {},
    h("h1", {}, name ? `The file of ${name}` : "New pipeline"),
    h("div.actions", {}, h("a.button", { href: name ? `#/pipelines/${name}` : "#/" }, "Back")),
  ),
  name
    ? when(/** @type {Loaded<{ file: string }>} */ (use(`${pipelinePath(name)}/file`, false)), ({ file }) =>
        form(file, name),
      )
    : form(EXAMPLE),
];
