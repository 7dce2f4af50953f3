// Chooses the view by the address, and draws it whenever a reply comes.

import { changes, drawing, Refusal, redraw, refresh, session } from "./api.js";
import { find, h, patch } from "./dom.js";
import { button, notice, when } from "./parts.js";
import { closeEditor, editor } from "./views/editor.js";
import { list } from "./views/list.js";
import { pipeline } from "./views/pipeline.js";
import { plugins } from "./views/plugins.js";
import { signIn, signOut } from "./views/sign-in.js";

const REFRESH_MS = 2000;

/** @param {string} place @param {Session} [who] */
function header(place, who) {
  const link = (/** @type {string} */ label, /** @type {string} */ to, /** @type {boolean} */ isHere) =>
    h("a", { href: to, "aria-current": isHere && "page" }, label);
  return [
    h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "Weir"),
    who &&
      h(
        "nav",
        { "aria-label": "Main" },
        link("Pipelines", "#/", place !== "plugins"),
        link("Plugins", "#/plugins", place === "plugins"),
      ),
    who?.user &&
      h(
        "div.who",
        {},
        h("span", {}, who.role === "admin" ? who.user : `${who.user}, read-only`),
        button("Sign out", signOut),
      ),
  ];
}

/** @param {string[]} route */
function view([place, name, tab = "overview"]) {
  if (place === "plugins") return plugins();
  if (place === "new") return editor();
  if (place === "pipelines" && name) return tab === "edit" ? editor(name) : pipeline(name, tab);
  return list();
}

function draw() {
  const route = location.hash.split("/").slice(1);
  const { value, error } = session();
  const isShutOut = error instanceof Refusal && error.reply.error_code === 401;
  const isStale = value && error && !isShutOut;
  patch(find("header"), header(route[0] ?? "", isShutOut ? undefined : value));
  patch(find("main"), [
    h(
      "div",
      {},
      isStale && notice("bad", error.message, "What you see is from before. The page tries again by itself."),
    ),
    h(
      "div",
      { id: isShutOut ? "sign-in" : `at-${route.slice(0, 2).join("-")}`, class: isStale && "stale" },
      isShutOut ? signIn() : when({ value, error }, () => view(route)),
    ),
  ]);
  document.title = `${document.querySelector("h1")?.textContent ?? "Loading"} · Weir`;
}

changes.addEventListener("change", () => drawing(draw));
addEventListener("hashchange", () => {
  closeEditor();
  redraw();
  if (document.activeElement === document.body) find("main").focus({ preventScroll: true });
});
setInterval(() => document.hidden || refresh(), REFRESH_MS);
redraw();
