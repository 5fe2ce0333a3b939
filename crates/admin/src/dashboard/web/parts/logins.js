// Shows who is logged in to a server with `oauth`, and the buttons that log in and out.

/** @import { Login, Server } from "../types.js" */
import { get, messageOf, post, serverPath } from "../api.js";
import { patch } from "../dom.js";
import { ago } from "../format.js";
import { live } from "../live.js";
import { actionButton, liveRegion, section } from "./layout.js";
import { table } from "./table.js";
import { toast } from "./toast.js";

/** @param {Server} [server] */
export const takesLogin = (server) => ["shared", "user"].includes(server?.oauth?.mode ?? "");

/**
 * @param {Server} server
 * @param {string} [style]
 */
export function loginButton({ name }, style) {
  const path = `${serverPath(name)}/login`;
  const act = async () => {
    // A browser allows a new tab only while the click is fresh.
    const tab = window.open();
    if (tab) tab.opener = null;
    try {
      /** @type {{ url: string }} */
      const { url } = await post(path);
      (tab ?? window).location.href = url;
    } catch (error) {
      tab?.close();
      toast("bad", `Could not log in to ${name}: ${messageOf(error)}`);
    }
  };
  return actionButton(path, act, { class: style, "aria-label": `Log in to ${name}` }, "Log in");
}

/**
 * @param {string} name
 * @param {Login} login
 */
function logoutButton(name, { owner, by }) {
  const path = `${serverPath(name)}/logout${owner ? `?${new URLSearchParams({ user: owner })}` : ""}`;
  const whom = owner ? by : "everybody";
  const act = () =>
    post(path).then(
      () => toast("good", `Logged ${whom} out of ${name}.`),
      (error) => toast("bad", `Could not log ${whom} out of ${name}: ${messageOf(error)}`),
    );
  return actionButton(path, act, { "aria-label": `Log out ${whom}` }, "Log out");
}

/**
 * @param {string} name
 * @param {Login[]} logins
 */
const loginTable = (name, logins) =>
  table({
    columns: [
      { title: "For", kind: "name", cell: ({ owner, by }) => (owner ? by : "Everybody") },
      { title: "Made by", cell: ({ by }) => by },
      { title: "When", cell: ({ at }) => ago(at) },
      { title: "Scopes", cell: ({ scopes }) => scopes.join(" ") || null },
      { title: "Actions", kind: "actions", cell: (login) => logoutButton(name, login) },
    ],
    rows: logins,
    key: ({ owner }) => owner ?? "",
    whenEmpty: "Nobody has logged in.",
  });

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function loginSection(signal, name) {
  const { element, refresh } = liveRegion(
    signal,
    (event) => event.type === "server" || event.type === "admin",
    async (body) => {
      if (!takesLogin(live.servers.find((server) => server.name === name))) return;
      /** @type {{ logins: Login[] }} */
      const { logins } = await get(`${serverPath(name)}/logins`);
      patch(body, loginTable(name, logins));
    },
  );
  const whole = section("Logins", element);
  whole.hidden = true;
  const show = (/** @type {Server | undefined} */ server) => {
    if (whole.hidden && takesLogin(server)) refresh();
    whole.hidden = !takesLogin(server);
  };
  return { element: whole, show };
}
