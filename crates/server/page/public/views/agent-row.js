// A root agent's row in a list.

/** @import { Agent } from "../../wire.js" */
/** @import { Row } from "../ui/dom.js" */
import { describeWait, waited } from "../tree/activity.js";
import { h, setText, slot } from "../ui/dom.js";
import { ago, date, dollars, frameworkName, joined } from "../ui/format.js";
import { foreignLink, treeLink } from "../route.js";
import { badge } from "../ui/widgets.js";

/**
 * @param {Agent} agent
 * @returns {Row<Agent>}
 */
export function agentRow({ agentId, framework }) {
  const [name, status, when] = [
    h("bdi", { class: "name" }),
    h("span", { class: "status" }),
    h("time"),
  ];
  const [detail, price] = [h("bdi"), h("span", { class: "price" })];
  const setStatus = slot(status);
  const facts = h("span", { class: "detail" }, h("code", {}, agentId.slice(0, 8)), detail);
  const href = (framework ? foreignLink : treeLink)({ rootId: agentId });
  return {
    element: h("li", {}, h("a", { href }, name, status, facts, price, when)),
    update({ activity, costUsd, startedBy, ...agent }) {
      setText(name, agent.name || "Untitled");
      setStatus([agent.status], () => [badge(agent.status)]);
      const wait = activity && `${describeWait(activity)} (${waited(activity)})`;
      setText(detail, framework ? frameworkName(framework) : joined(wait, startedBy));
      setText(price, costUsd ? dollars(costUsd) : "");
      setText(when, ago(agent.updatedAt));
      when.title = date(agent.updatedAt);
    },
  };
}
