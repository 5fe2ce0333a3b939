// Keeps pages current. An event only says what to read again, so a missed one costs a moment's
// delay, and a flood of them costs two reads a second.

/** @import { Cluster, FeedEvent, Provider, Server, Status } from "./types.js" */
import { get, MAX_ATTEMPTS, readFeed, shown } from "./api.js";

const POLL_MS = 5000;
const MIN_INTERVAL_MS = 500;
const RECONNECT_MS = 1000;

/** This holds the gateway's state, of which every page shows a part. */
export const live = {
  /** @type {Status | undefined} */
  status: undefined,
  /** @type {Cluster | undefined} This is set only for a gateway with Redis. */
  cluster: undefined,
  /** @type {Server[]} */
  servers: [],
  /** @type {Provider[]} */
  providers: [],
  readAt: 0,
  /** @type {unknown} This says why the last read failed, if it did. */
  failure: undefined,
  streaming: false,
};

/** @type {Set<() => void>} */
const renderers = new Set();
/** @type {Set<(event: FeedEvent) => void>} */
const listeners = new Set();

/** @param {number} ms */
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * @template T
 * @param {Set<T>} set
 * @param {T} member
 * @param {AbortSignal} signal
 */
function join(set, member, signal) {
  set.add(member);
  signal.addEventListener("abort", () => set.delete(member));
}

export function redraw() {
  for (const render of renderers) render();
}

/** @param {FeedEvent} event */
export function emit(event) {
  for (const listener of listeners) listener(event);
}

/**
 * Renders now, whenever `live` changes, and every second for the sake of countdowns.
 * @param {AbortSignal} signal
 * @param {() => void} render
 */
export function onLive(signal, render) {
  join(renderers, render, signal);
  render();
}

/**
 * Reads now, at intervals, and after each event that matters, never twice at once.
 * @param {AbortSignal} signal
 * @param {(event: FeedEvent) => boolean} isRelevant
 * @param {() => Promise<void>} read
 * @returns {() => void} Calling this asks for another read.
 */
export function poll(signal, isRelevant, read) {
  let wanted = false;
  let reading = false;
  const again = async () => {
    wanted = true;
    if (reading) return;
    reading = true;
    while (wanted && !signal.aborted) {
      wanted = false;
      await read().catch(reportError);
      await pause(MIN_INTERVAL_MS);
    }
    reading = false;
  };
  const timer = setInterval(again, POLL_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  const missedSome = (/** @type {FeedEvent} */ event) => event.type === "open" || event.type === "lagged";
  join(listeners, (event) => (missedSome(event) || isRelevant(event)) && again(), signal);
  again();
  return again;
}

/** Reads the overview of the nodes. The shown node stays the same for as long as it answers. */
async function readCluster() {
  /** @type {Cluster} */
  let cluster = await get("cluster");
  const hasShown = () => cluster.nodes.some(({ id, reachable }) => reachable && id === shown.node);
  for (let tries = MAX_ATTEMPTS; tries > 0 && cluster.outage && shown.node && !hasShown(); tries--) {
    cluster = await get("cluster");
  }
  if (!hasShown()) shown.node = cluster.node;
  live.cluster = cluster.node === null ? undefined : cluster;
}

async function readLive() {
  try {
    await readCluster();
    /** @type {[Status, { servers: Server[] }, { providers: Provider[] }]} */
    const [status, { servers }, { providers }] = await Promise.all([
      get("status"),
      get("servers"),
      get("providers"),
    ]);
    Object.assign(live, { status, servers, providers, readAt: Date.now(), failure: undefined });
  } catch (failure) {
    live.failure = failure;
  }
  redraw();
}

/** Follows the event feed. A hidden tab gives it up, as a browser has only six connections to a host. */
async function followFeed() {
  const hidden = new AbortController();
  document.addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
  const onEvent = (/** @type {FeedEvent} */ event) => {
    live.streaming = true;
    emit(event);
  };
  // The read that follows `closed` tells the operator why, if the gateway is gone.
  await readFeed(hidden.signal, onEvent).catch(() => {});
  hidden.abort();
  if (live.streaming) emit({ type: "closed" });
  live.streaming = false;
}

/** Keeps `live` current until the page is left. */
export async function startUpdates() {
  const changes = ["server", "reload", "admin", "closed"];
  poll(new AbortController().signal, (event) => changes.includes(event.type), readLive);
  setInterval(redraw, 1000);
  for (;;) {
    if (!document.hidden) await followFeed();
    await pause(RECONNECT_MS);
  }
}
