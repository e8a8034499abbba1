// Parses and builds links to views. Routes are in the URL fragment, so the page works under any
// path prefix.

/** @typedef {"transcript" | "timeline" | "waterfall" | "cost" | "changes"} Tab */
/** @typedef {{ view: "agents", q: string, status: string, cursor: string }} AgentsRoute */
/** @typedef {{ view: "search", q: string, cursor: string }} SearchRoute */
/** @typedef {{ seq?: number, call?: string, words?: string }} Target An entry, and words in it. */
/** @typedef {{ rootId: string, agentId?: string, target?: Target }} Place */
/** @typedef {{ view: "tree", rootId: string, tab: Tab, agentId: string, target?: Target }} TreeRoute */
/** @typedef {{ view: "foreign", rootId: string, agentId: string, target?: Target }} ForeignRoute */
/** @typedef {{ view: "inbox" | "usage" | "workers" | "unknown" }} PlainRoute */
/** @typedef {AgentsRoute | SearchRoute | TreeRoute | ForeignRoute | PlainRoute} Route */

/** @type {Tab[]} */
export const TABS = ["transcript", "timeline", "waterfall", "cost", "changes"];

/**
 * @param {string} hash
 * @returns {Route}
 */
export function parseRoute(hash) {
  try {
    const { pathname, searchParams } = new URL(`route:${hash.slice(1) || "/"}`);
    /** @param {string} name */
    const get = (name) => searchParams.get(name) ?? "";
    const [, first, rootId, last = "transcript"] = pathname.split("/").map(decodeURIComponent);
    const tab = TABS.find((it) => it === last);
    const [seq, call] = [Number(get("at")) || undefined, get("call")];
    const target = seq || call ? { seq, call, words: get("q") } : undefined;
    if (first === "") {
      return { view: "agents", q: get("q"), status: get("status"), cursor: get("cursor") };
    }
    if (first === "search") return { view: "search", q: get("q"), cursor: get("cursor") };
    if (first === "approvals") return { view: "inbox" };
    if (first === "usage" || first === "workers") return { view: first };
    if (first === "frameworks" && rootId) {
      return { view: "foreign", rootId, agentId: get("agent") || rootId, target };
    }
    if (first === "agents" && rootId && tab) {
      return { view: "tree", rootId, tab, agentId: get("agent") || rootId, target };
    }
  } catch {
    // The fragment has an invalid escape, so treat it as an unknown route.
  }
  return { view: "unknown" };
}

/** @param {Partial<AgentsRoute>} filter */
export function agentsLink({ q = "", status = "", cursor = "" } = {}) {
  return `#/${query({ q, status, cursor })}`;
}

/** @param {Partial<SearchRoute>} search */
export function searchLink({ q = "", cursor = "" }) {
  return `#/search${query({ q, cursor })}`;
}

/** @param {Place & { tab?: Tab }} place */
export function treeLink({ tab = "transcript", ...place }) {
  const path = `#/agents/${encodeURIComponent(place.rootId)}`;
  return path + (tab === "transcript" ? "" : `/${tab}`) + placeQuery(place);
}

/** @param {Place} place In the tree of another framework's agent. */
export function foreignLink(place) {
  return `#/frameworks/${encodeURIComponent(place.rootId)}${placeQuery(place)}`;
}

/** @param {Place} place */
function placeQuery({ rootId, agentId = rootId, target: { seq, call = "", words = "" } = {} }) {
  return query({ agent: agentId === rootId ? "" : agentId, at: String(seq ?? ""), call, q: words });
}

/** @param {Record<string, string>} fields */
function query(fields) {
  const text = String(new URLSearchParams(Object.entries(fields).filter(([, value]) => value)));
  return text && `?${text}`;
}
