// Shows what a server has changed since it was approved, and the button that approves exactly that.

/** @import { Change, Review, Server } from "../types.js" */
import { get, messageOf, request, serverPath } from "../api.js";
import { h, patch } from "../dom.js";
import { plural } from "../format.js";
import { live } from "../live.js";
import { actionButton, empty, href, liveRegion, problem, section } from "./layout.js";
import { toast } from "./toast.js";

/** @type {Record<string, string>} */
const TONES = { "+": "good", "-": "bad" };

/** @param {Server} server */
export const withheldBadge = ({ name, withheld }) =>
  withheld ? h("a", { class: "badge warn", href: href("server", { name }) }, `${withheld} withheld`) : null;

/** @param {Change} change */
const changeCard = ({ tool, change, lines }) =>
  h(
    "article",
    { class: "card change" },
    h(
      "div",
      { class: "row" },
      tool === null ? h("strong", {}, "Instructions") : h("code", {}, tool),
      h("span", { class: "badge warn" }, change),
    ),
    h("div", {}, ...lines.map((line) => h("pre", { class: TONES[line.charAt(0)] }, line))),
  );

/**
 * @param {string} name
 * @param {Review} review
 */
function approveButton(name, { digest, changes }) {
  const path = `${serverPath(name)}/approve`;
  const what = plural(changes.length, "change");
  const act = () =>
    request(path, { method: "POST", body: JSON.stringify({ digest }) }).then(
      () => toast("good", `Approved ${what} to ${name}.`),
      (error) => toast("bad", `Could not approve ${name}: ${messageOf(error)}`),
    );
  return actionButton(path, act, { class: "primary" }, `Approve ${what}`);
}

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function approvalSection(signal, name) {
  /** @type {Review | undefined} */
  let shown;
  /** @param {HTMLElement} body @param {Review} review */
  const draw = (body, review) => {
    shown = review;
    if (review.changes.length === 0) return patch(body, empty("Nothing is withheld."));
    patch(
      body,
      review.state === "lost" && problem("the pins are lost, so there is nothing to compare with."),
      ...review.changes.map(changeCard),
      h("div", { class: "row" }, approveButton(name, review)),
    );
  };
  const { element, refresh } = liveRegion(
    signal,
    (event) => event.type === "server" || event.type === "admin",
    async (body) => {
      if (live.servers.find((server) => server.name === name)?.withheld === undefined) return;
      /** @type {Review} */
      const review = await get(`${serverPath(name)}/approval`);
      if (!shown?.changes.length || review.changes.length === 0 || review.digest === shown.digest) {
        return draw(body, review);
      }
      // Text that is being read is never swapped under the button.
      const again = h("button", { onclick: () => draw(body, review) }, "Show what is withheld now");
      patch(body, problem("the server has changed again."), h("div", { class: "row" }, again));
    },
  );
  const whole = section("Approval", element);
  whole.hidden = true;
  const show = (/** @type {Server | undefined} */ server) => {
    const applies = server?.withheld !== undefined;
    if (whole.hidden && applies) refresh();
    whole.hidden = !applies;
  };
  return { element: whole, show };
}
