import { call, isAdmin, use } from "../api.js";
import { ask } from "../dialog.js";
import { find, h } from "../dom.js";
import { bytes, plugin } from "../format.js";
import { button, table, when } from "../parts.js";

/** @param {{ target: HTMLInputElement }} event */
function upload({ target }) {
  const file = target.files?.[0];
  if (!file) return;
  const name = file.name.replace(/(@.*)?\.wasm$/i, "");
  ask({
    title: "Upload a plugin",
    verb: "Upload",
    plan: async () => [
      `check \`${file.name}\` (${bytes(file.size)}), and put it in the host's folder as \`${name}\``,
      "no running pipeline takes it until you swap",
    ],
    act: async () => `${plugin(await call("PUT", `/plugins/${encodeURIComponent(name)}`, file))} is on the host.`,
  });
  target.value = "";
}

export function plugins() {
  /** @type {Status[]} */
  const pipelines = /** @type {Loaded<Status[]>} */ (use("/pipelines")).value ?? [];
  const users = (/** @type {Offered} */ own) =>
    pipelines
      .filter(({ operators }) => operators.some((operator) => operator.plugin.sha256 === own.plugin?.sha256))
      .map(({ name }, index) => [index > 0 && ", ", h("a", { href: `#/pipelines/${name}` }, name)]);
  const chooser = h("input", { type: "file", accept: ".wasm", hidden: true, onchange: upload });
  return [
    h(
      "div.title",
      {},
      h("h1", {}, "Plugins"),
      isAdmin() &&
        h(
          "div.actions",
          {},
          chooser,
          button("Upload a plugin", () => find("input[type=file]").click(), "primary"),
        ),
    ),
    when(/** @type {Loaded<Offered[]>} */ (use("/plugins", false)), (all) =>
      table("Plugins", all, [
        [
          "Plugin",
          (own) => [
            own.reference,
            own.built_in && h("span.badge.idle", {}, "Built in"),
            own.error && h("p.hint.bad", {}, own.error),
          ],
          "wide",
        ],
        ["Version", (own) => own.plugin?.version ?? "–"],
        ["Hash", (own) => (own.plugin ? h("code", {}, own.plugin.sha256.slice(0, 8)) : "–")],
        ["State version", (own) => String(own.plugin?.state_version ?? "–"), "tight"],
        ["Used by", users, "wide"],
      ]),
    ),
  ];
}
